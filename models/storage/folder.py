"""The model folder: numbered versions, each complete, each appearing and going by one rename."""

import json
import logging
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..disk import Lock, flush
from ..errors import InputError
from .model import Model, read_model, write_model

_ISSUED = ".issued"  # an empty file for each number that was ever given out
_REFUSED = "REFUSED"  # in a version that is used only when it is named; it says why
_log = logging.getLogger(__name__)


def versions_in(folder: Path) -> list[int]:
    """In rising order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; `jagrank train LOG --out {folder}` makes a model there")
    names = (path.name for path in folder.iterdir())
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def accepted_in(folder: Path) -> list[int]:
    """The versions that may be served by default, in rising order."""
    return [version for version in versions_in(folder) if not (folder / str(version) / _REFUSED).exists()]


def report_of(folder: Path, version: int) -> dict[str, Any]:
    """Without loading the version. Empty if it cannot be read."""
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads((folder / str(version) / "report.json").read_bytes())}
    return {}


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns a refused write or a full disk into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write a model to {folder}: {error.strerror or error}") from error


def add_version(folder: Path, model: Model, refusal: str | None = None) -> int:
    with scratch_in(folder) as scratch:
        (draft := scratch / "version").mkdir()
        write_model(draft, model)
        if refusal:
            (draft / _REFUSED).write_text(refusal + "\n", encoding="utf-8")
        for written in *draft.iterdir(), draft:
            flush(written)
        draft.rename(folder / str(version := _take_number(folder)))
        flush(folder)
        return version


def load_version(folder: Path, version: int | None = None) -> tuple[int, Model]:
    """That version, or else the newest that loads and was not refused."""
    failures: list[InputError] = []
    for number in _candidates(folder, version):
        try:
            model = read_model(folder / str(number))
        except InputError as failure:
            failures.append(failure)
        else:
            for failure in failures:
                _log.warning("%s; using version %d", failure, number)
            return number, model
    raise failures[0]


def mark_in_use(folder: Path, version: int) -> Lock:
    """`prune` leaves the version alone for as long as this is held."""
    try:
        return Lock(folder / str(version), shared=True, wait=True)
    except FileNotFoundError:
        raise InputError(f"version {version} has just been deleted from {folder}") from None


def prune(folder: Path, keep: int, pinned: Collection[int]) -> tuple[list[int], list[int]]:
    """Delete all but the `keep` newest versions, and what killed runs left behind.

    Returns the versions that went, and the old ones that stay because they are in use.
    """
    present, deleted, in_use = versions_in(folder), [], []
    # Refused versions push out no accepted one, and the newest of them stay to be looked into.
    old = sorted(set(present[:-keep]).difference(accepted_in(folder)[-keep:]))
    with scratch_in(folder) as scratch:
        for version in old:
            path = folder / str(version)
            with suppress(BlockingIOError), Lock(path):
                if version not in pinned:
                    path.rename(scratch / path.name)
            (in_use if path.exists() else deleted).append(version)
    for left in folder.glob(".draft-*"):
        with suppress(OSError), Lock(left):
            shutil.rmtree(left)
    return deleted, in_use


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    scratch = folder / f".draft-{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    with Lock(scratch, wait=True):
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _take_number(folder: Path) -> int:
    (issued := folder / _ISSUED).mkdir(exist_ok=True)
    while True:
        version = max([0, *versions_in(folder), *versions_in(issued)]) + 1
        with suppress(FileExistsError):  # another run took it first
            (issued / str(version)).touch(exist_ok=False)
            flush(issued)
            return version


def _candidates(folder: Path, version: int | None) -> list[int]:
    present = versions_in(folder)
    if not present:
        hint = (
            f"; name its parent, with the version {folder.name}"
            if (folder / "settings.json").exists()
            else ""
        )
        raise InputError(f"{folder} holds no model versions{hint}")
    if version is not None and version not in present:
        raise InputError(f"{folder} has no version {version}; it has {', '.join(map(str, present))}")
    if not (candidates := accepted_in(folder)[::-1] if version is None else [version]):
        raise InputError(f"`retrain` refused every version in {folder}; name one, or `jagrank promote` it")
    return candidates
