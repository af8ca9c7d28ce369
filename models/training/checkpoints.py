"""A run's state after its latest and its best epoch, kept in the model folder until the run succeeds."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..disk import Lock, flush
from ..errors import InputError
from ..storage.arrays import map_arrays, write_arrays

Curve = list[dict[str, Any]]  # an entry for each epoch

_LOCK = ".lock"  # held by the run that writes the folder


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path / "curve.json"

    def of_trial(self, number: int) -> "Checkpoints":
        """The checkpoints of another network within the same run."""
        (path := self.path / f"trial-{number}").mkdir(exist_ok=True)
        return Checkpoints(path)

    def curve(self) -> Curve:
        return json.loads(self._index.read_bytes()) if self._index.exists() else []

    def load(self, epoch: int) -> dict[str, np.ndarray]:
        return map_arrays(self._file(epoch))

    def save(self, snapshot: Mapping[str, np.ndarray], curve: Curve, best: int) -> None:
        """The curve names the files that count, and changes by one rename."""
        draft = self.path / "draft.json"
        write_arrays(self._file(len(curve)), snapshot)
        draft.write_text(json.dumps(curve))
        for written in self._file(len(curve)), draft:
            flush(written)
        draft.replace(self._index)
        for stale in set(self.path.glob("epoch-*")) - {self._file(len(curve)), self._file(best)}:
            stale.unlink()

    def _file(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch}.safetensors"


@contextmanager
def checkpoints_in(
    folder: Path, options: object, data: Iterable[np.ndarray], resume: bool
) -> Iterator[Checkpoints]:
    """Only a run with the same options and the same data can be resumed."""
    digest = hashlib.sha256(repr(options).encode())
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    fingerprint = digest.hexdigest()[:16]
    path = folder / f".training-{fingerprint}-{uuid.uuid4().hex[:8]}"
    if not resume:
        path.mkdir(parents=True)
    with _take_over(folder, fingerprint, path) if resume else Lock(path / _LOCK, wait=True):
        checkpoints = Checkpoints(path)
        try:
            yield checkpoints
        except BaseException:
            if not checkpoints.curve():
                shutil.rmtree(path)
            raise
        shutil.rmtree(path)


def _take_over(folder: Path, fingerprint: str, path: Path) -> Lock:
    """Moves the furthest run that has stopped to `path`. One that is still going holds its lock."""
    runs = sorted(folder.glob(f".training-{fingerprint}-*"), key=lambda run: -len(Checkpoints(run).curve()))
    for run in runs:
        with suppress(BlockingIOError, FileNotFoundError):
            lock = Lock(run / _LOCK)
            run.rename(path)
            return lock
    found = "a run that is still going, and no" if runs else "no"
    raise InputError(f"--resume: {folder} holds {found} interrupted run with this log and these options")
