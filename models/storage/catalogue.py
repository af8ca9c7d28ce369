"""A version's attributes, what makes a new item's vector, and its index."""

import json
import logging
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ..arrays import require_kinds
from ..catalogue.columns import Column
from ..catalogue.describer import Describer
from ..catalogue.encoder import TextEncoder
from ..catalogue.index import Index
from ..catalogue.listing import Attributes
from ..catalogue.text import Text
from ..disk import written_whole
from ..errors import InputError
from ..strings import Strings
from .arrays import write_arrays
from .files import Files

_KINDS = {
    "tags": (np.uint8, 1),
    "vectors": (np.float32, 2),
    "start": (np.float32, 1),
    "rarities": (np.float32, 1),
}
_TEXT_KINDS = {"tokenizer": (np.uint8, 1), "projection": (np.float32, 2), "vectors": (np.float32, 2)}
_ENCODER = "pooling", "item_prefix", "query_prefix"
_log = logging.getLogger(__name__)


def write_catalogue(path: Path, attributes: Attributes | None, describer: Describer) -> dict[str, Any]:
    """Returns what belongs in settings.json."""
    arrays = {"tags": np.frombuffer(json.dumps(describer.tags).encode(), np.uint8)}
    arrays |= {"vectors": describer.vectors, "start": describer.start, "rarities": describer.rarities}
    if text := describer.text:
        own = {"projection": text.projection, "vectors": text.vectors}
        write_arrays(
            path / "text.safetensors",
            own | {"tokenizer": text.encoder.tokenizer, "weights": text.encoder.weights},
        )
    if attributes:
        arrays |= {"texts": attributes.texts.data, "texts.starts": attributes.texts.starts}
        for number, column in enumerate(attributes.columns.values()):
            arrays |= {f"{number}.{name}": array for name, array in column._asdict().items()}
    write_arrays(path / "catalogue.safetensors", arrays)
    fields = {"attributes": list(attributes.columns) if attributes else [], "text": bool(text)}
    return fields | ({"encoder": {name: getattr(text.encoder, name) for name in _ENCODER}} if text else {})


def read_catalogue(
    files: Files, fields: Mapping[str, Any], items: int, width: int
) -> tuple[Attributes | None, Describer]:
    arrays = files.arrays("catalogue")
    tags = [(name, value) for name, value in json.loads(arrays["tags"].tobytes())]
    require_kinds(
        arrays := {"rarities": np.ones(len(tags), np.float32)} | arrays, _KINDS
    )  # format 2 has none
    text = None
    if fields.get("text"):
        require_kinds(own := files.arrays("text"), _TEXT_KINDS)
        encoder = TextEncoder(own["tokenizer"], own["weights"], **fields.get("encoder", {}))
        text = Text(encoder, own["projection"], own["vectors"])
    (describer := Describer(tags, arrays["vectors"], arrays["start"], arrays["rarities"], text)).check(
        items, width
    )
    if bool(fields["attributes"]) != ("texts" in arrays):
        raise ValueError("its attributes are damaged")
    if not fields["attributes"]:
        return None, describer
    require_kinds(arrays, {"texts": (np.uint8, 1), "texts.starts": (np.int64, 1)})
    columns = {
        name: Column(*(arrays[f"{number}.{part}"] for part in Column._fields))
        for number, name in enumerate(fields["attributes"])
    }
    (attributes := Attributes(Strings(arrays["texts"], arrays["texts.starts"]), columns)).check(items)
    return attributes, describer


def kept_index(path: Path, vectors: np.ndarray, build: Callable[[], Index]) -> Index:
    """The version's at `path`. One that is missing, damaged or of other vectors is built and kept."""
    file, fingerprint = path / "index.safetensors", zlib.crc32(vectors.data)

    def checksum(contents: np.ndarray) -> np.ndarray:
        return np.array([fingerprint, zlib.crc32(contents.data)])

    with suppress(OSError, SafetensorError, KeyError, RuntimeError):
        arrays = safetensors.numpy.load(file.read_bytes())
        if np.array_equal(arrays["checksum"], checksum(arrays["index"])):
            return Index.of(arrays["index"])
    _log.info("Building the index of %s items", f"{len(vectors):,}")
    contents = (index := build()).contents()
    try:
        with written_whole(file, private=False) as draft:
            write_arrays(draft, {"index": contents, "checksum": checksum(contents)})
    except (OSError, InputError) as error:
        _log.warning("The index is not kept, so the next start builds it again: %s", error)
    return index
