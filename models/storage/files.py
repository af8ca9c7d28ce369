"""A version's files: their checksums, and reading them so that a later change on disk cannot be felt."""

import json
import logging
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import arrays_in

CHECKSUMS = "checksums.json"
LARGEST_IN_MEMORY = 64 << 20
_log = logging.getLogger(__name__)


def seal(folder: Path) -> None:
    files = (file for file in sorted(folder.iterdir()) if file.name != CHECKSUMS)
    sums = {file.name: zlib.crc32(np.memmap(file, np.uint8, "r").data) for file in files}
    (folder / CHECKSUMS).write_text(json.dumps(sums, indent=2))


class Files:
    """Remembers what it has read, so that the bytes which are verified are the bytes in use."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._read = folder, dict[str, np.ndarray]()

    def fields(self, name: str) -> dict[str, Any]:
        try:
            return {**json.loads(self._bytes(f"{name}.json").tobytes())}
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name}.json is damaged or cut off ({error})") from error

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return arrays_in(self._bytes(file := f"{name}.safetensors"), file)

    def verify(self, required: bool) -> None:
        if required or (self._folder / CHECKSUMS).exists():
            read, sums = dict(self._read), self.fields(Path(CHECKSUMS).stem)
            for name, raw in read.items():
                if zlib.crc32(raw.data) != sums.get(name):
                    raise ValueError(f"{name} has changed since it was written: its checksum is wrong")

    def _bytes(self, name: str) -> np.ndarray:
        raw = self._read[name] = _private_copy(self._folder / name)
        raw.setflags(write=False)
        return raw


def _private_copy(file: Path) -> np.ndarray:
    """A mapped file that is overwritten or truncated kills the process, so map a copy that has no name."""
    if (size := file.stat().st_size) <= LARGEST_IN_MEMORY:
        return np.fromfile(file, np.uint8)
    for place in file.parent.parent, tempfile.gettempdir():
        with suppress(OSError), tempfile.TemporaryFile(dir=place) as copy, file.open("rb") as original:
            if shutil.disk_usage(place).free > 2 * size:
                shutil.copyfileobj(original, copy, 1 << 20)
                copy.flush()
                return np.asarray(np.memmap(copy, np.uint8, "r"))
    _log.warning("There is no room for a copy of %s, so overwriting it would crash this process", file)
    return np.asarray(np.memmap(file, np.uint8, "r"))
