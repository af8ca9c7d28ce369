"""The versions in a model folder: listing them, telling which are in use, and pruning. It needs no torch."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from ..disk import Lock, flush, is_locked, scratch_folder
from ..errors import InputError

REFUSED = "REFUSED"  # in a version that is used only when it is named; it says why
_ISSUED = ".issued"  # an empty file for each number that was ever given out
# Every version has these two files, and a shared lock on one needs no right to write.
_LOCKED_WHILE_LOADED, _LOCKED_WHILE_SERVED = "settings.json", "report.json"


def versions_in(folder: Path) -> list[int]:
    """The numbers of a folder's versions, rising."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; `jagrank train LOG --out {folder}` makes a model there")
    names = (path.name for path in folder.iterdir())
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def accepted_in(folder: Path) -> list[int]:
    """The versions that may be served by default, in rising order."""
    return [version for version in versions_in(folder) if not (folder / str(version) / REFUSED).exists()]


def version_folders(folder: Path) -> list[Path]:
    return [folder / str(version) for version in versions_in(folder)]


def report_of(folder: Path, version: int) -> dict[str, Any]:
    """A version's report, without loading the version. Empty if it cannot be read."""
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads((folder / str(version) / "report.json").read_bytes())}
    return {}


def fingerprints_in(folder: Path) -> dict[int, str]:
    """For each version, a text that its copies share, and no other folder's version has."""
    found = {}
    for version in versions_in(folder):
        report = folder / str(version) / "report.json"
        with suppress(FileNotFoundError):  # it is damaged, or still being copied
            found[version] = f"{version}-{_digest(report, report.stat().st_ctime_ns)}"
    return found


@lru_cache(4_096)
def _digest(file: Path, changed_at: int) -> str:
    """`changed_at` only keys the cache."""
    return blake2b(file.read_bytes(), digest_size=8).hexdigest()


def last_number(folder: Path) -> int:
    """The highest that any version has had, a deleted one too; 0 if there has been none."""
    issued = versions_in(folder / _ISSUED) if (folder / _ISSUED).is_dir() else []
    return max([0, *versions_in(folder), *issued])


def take_number(folder: Path) -> int:
    (issued := folder / _ISSUED).mkdir(exist_ok=True)
    while True:
        version = last_number(folder) + 1
        with suppress(FileExistsError):  # another run took it first
            (issued / str(version)).touch(exist_ok=False)
            flush(issued)
            return version


def mark_loaded(folder: Path, version: int) -> Lock:
    """`prune` leaves the version alone for as long as this is held."""
    return _mark(folder / str(version) / _LOCKED_WHILE_LOADED)


def mark_served(folder: Path, version: int) -> Lock:
    """Tells commands that a server runs from this folder, even one that can write nothing there."""
    return _mark(folder / str(version) / _LOCKED_WHILE_SERVED)


def _mark(file: Path) -> Lock:
    with suppress(FileNotFoundError):
        lock = Lock(file, shared=True, wait=True)
        if file.exists():  # or else it waited for `prune`
            return lock
    raise InputError(f"{file.parent} has just been deleted")


def is_served(folder: Path) -> bool:
    files = (version / _LOCKED_WHILE_SERVED for version in version_folders(folder))
    return any(file.exists() and is_locked(file) for file in files)


def prune(folder: Path, keep: int, wanted: Callable[[], Collection[int]]) -> tuple[list[int], list[int]]:
    """Delete all but the `keep` newest versions, those that are `wanted`, and those that are loaded.

    Returns the versions that went, and the old ones that stay.
    """
    present, deleted, in_use = versions_in(folder), [], []
    # Refused versions push out no accepted one, and the newest of them stay to be looked into.
    old = sorted(set(present[:-keep]).difference(accepted_in(folder)[-keep:]))
    with scratch_folder(folder) as scratch:
        for version in old:
            path = folder / str(version)
            with suppress(BlockingIOError), Lock(path / _LOCKED_WHILE_LOADED):
                # Asked under the lock, since whoever pins a version has it loaded until the pin is set.
                if version not in wanted():
                    path.rename(scratch / path.name)
            (in_use if path.exists() else deleted).append(version)
    return deleted, in_use
