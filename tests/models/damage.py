"""Ways in which a version's folder goes bad, each with words that its refusal must hold."""

import json

from jagrank.models.arrays import map_arrays, write_arrays


def _cut_off(version):
    file = version / "items.safetensors"
    file.write_bytes(file.read_bytes()[:-100])


def _overwrite(file, name, value):
    def damage(version):
        arrays = {key: array.copy() for key, array in map_arrays(version / file).items()}
        arrays[name].flat[1] = value
        write_arrays(version / file, arrays)

    return damage


def _newer_format(version):
    file = version / "settings.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))


DAMAGE = {
    "cut off": _cut_off,
    "NaN": _overwrite("network.safetensors", "user_norm.bias", float("nan")),
    "infinite": _overwrite("items.safetensors", "vectors", float("inf")),
    "neighbours is damaged": _overwrite("counts.safetensors", "rows", 10**9),
    "index is damaged": _overwrite("vocabulary.safetensors", "slots", 10**9),
    "format 99": _newer_format,
    "No such file": lambda version: (version / "vocabulary.safetensors").unlink(),
}
