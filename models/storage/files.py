"""A version's files: their checksums, and reading them so that a later change on disk cannot be felt."""

import json
import logging
import mmap
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..disk import Lock
from ..memory import memory_size
from .arrays import arrays_in

CHECKSUMS = "checksums.json"
LARGEST_IN_MEMORY = 64 << 20
_MEMORY_SHARE = 0.25  # that a larger file may take if it must; a swap holds two versions
_log = logging.getLogger(__name__)
_shared: "SharedCopies | None" = None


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
        file = self._folder / name
        shared = _shared.map(file) if _shared else None
        raw = self._read[name] = _private_copy(file) if shared is None else shared
        raw.setflags(write=False)
        return raw


class SharedCopies:
    """One copy of each file for several processes, so that its pages are in memory once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def map(self, file: Path) -> np.ndarray | None:
        """Map the shared copy of a file. None if the file is too small to gain, or there is no room."""
        import fcntl

        if (status := file.stat()).st_size <= mmap.PAGESIZE:
            return None
        copy = self._folder / f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
        try:
            with Lock(self._folder, wait=True):
                if not copy.exists():
                    if shutil.disk_usage(self._folder).free <= 2 * status.st_size:
                        raise OSError("there is no room")
                    shutil.copyfile(file, self._folder / "draft").replace(copy)
                with copy.open("rb") as opened:
                    fcntl.flock(opened, fcntl.LOCK_SH)  # it lasts as long as the mapping
                    return np.asarray(np.memmap(opened, np.uint8, "r"))
        except OSError as error:
            _log.warning("The workers cannot share %s through %s: %s", file, self._folder, error)
            return None

    def drop_unused(self) -> None:
        with suppress(OSError), Lock(self._folder):
            for copy in self._folder.iterdir():
                with suppress(BlockingIOError), Lock(copy):
                    copy.unlink()


def share_copies_in(folder: Path) -> SharedCopies:
    """For all that this process loads from now on, and those that are forked from it."""
    global _shared
    folder.mkdir()
    return (_shared := SharedCopies(folder))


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
    if size <= _MEMORY_SHARE * memory_size():
        _log.info("The disk has no room for a copy of %s, so it is read into memory", file)
        return np.fromfile(file, np.uint8)
    raise OSError(
        f"{file.name} is too large for memory, and no disk has room for a copy; "
        f"free {2 * size / 2**20:,.0f} MiB in the model folder or in TMPDIR"
    )
