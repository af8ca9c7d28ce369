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

from ..catalogue.columns import Column
from ..catalogue.describer import Describer
from ..catalogue.index import Index
from ..catalogue.listing import Attributes
from ..disk import written_whole
from ..errors import InputError
from ..strings import Strings
from .arrays import require_kinds, write_arrays
from .files import Files

_KINDS = {"tags": (np.uint8, 1), "vectors": (np.float32, 2), "start": (np.float32, 1)}
_log = logging.getLogger(__name__)


def write_catalogue(path: Path, attributes: Attributes | None, describer: Describer) -> dict[str, Any]:
    """Returns what belongs in settings.json."""
    arrays = {"tags": np.frombuffer(json.dumps(describer.tags).encode(), np.uint8)}
    arrays |= {"vectors": describer.vectors, "start": describer.start}
    if attributes:
        arrays |= {"texts": attributes.texts.data, "texts.starts": attributes.texts.starts}
        for number, column in enumerate(attributes.columns.values()):
            arrays |= {f"{number}.{name}": array for name, array in column._asdict().items()}
    write_arrays(path / "catalogue.safetensors", arrays)
    return {"attributes": list(attributes.columns) if attributes else []}


def read_catalogue(
    files: Files, fields: Mapping[str, Any], items: int, width: int
) -> tuple[Attributes | None, Describer]:
    require_kinds(arrays := files.arrays("catalogue"), _KINDS)
    tags = [(name, value) for name, value in json.loads(arrays["tags"].tobytes())]
    (describer := Describer(tags, arrays["vectors"], arrays["start"])).check(width)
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
        with written_whole(file) as draft:
            write_arrays(draft, {"index": contents, "checksum": checksum(contents)})
    except (OSError, InputError) as error:
        _log.warning("The index is not kept, so the next start builds it again: %s", error)
    return index
