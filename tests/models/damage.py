"""Ways in which a version's folder goes bad, each with words that its refusal must hold."""

import json

from jagrank.models.storage.arrays import map_arrays, write_arrays


def _cut_off(version):
    file = version / "items.safetensors"
    file.write_bytes(file.read_bytes()[:-100])


def change_array(file, name, change):
    def damage(version):
        arrays = {key: array.copy() for key, array in map_arrays(version / file).items()}
        write_arrays(version / file, arrays | {name: change(arrays[name])})

    return damage


def _overwrite(file, name, value):
    def change(array):
        array.flat[1] = value
        return array

    return change_array(file, name, change)


def _edit_settings(change):
    def damage(version):
        file = version / "settings.json"
        settings = json.loads(file.read_text())
        file.write_text(json.dumps(settings | change(settings)))

    return damage


DAMAGE = {
    "cut off": _cut_off,
    "NaN": _overwrite("network.safetensors", "user_norm.bias", float("nan")),
    "infinite": _overwrite("items.safetensors", "vectors", float("inf")),
    "neighbours is damaged": _overwrite("counts.safetensors", "rows", 10**9),
    "index is damaged": _overwrite("vocabulary.safetensors", "slots", 10**9),
    "blend is damaged": _edit_settings(lambda old: {"blend": old["blend"] | {"floors": [1.0]}}),
    "format 99": _edit_settings(lambda _: {"format": 99}),
    "checksum is wrong": _overwrite("items.safetensors", "vectors", 0.123),
    "action_shares": change_array("counts.safetensors", "action_shares", lambda shares: shares[:1]),
    "No such file": lambda version: (version / "vocabulary.safetensors").unlink(),
}
