"""Sharing a disk with other processes: locks, scratch folders, and files that appear whole."""

import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

OWNER_ONLY = 0o600
_SCRATCH = ".jagrank-scratch-"


class Lock:
    """Held until it is released or dropped, or its process ends.

    Lock a file wherever the disk may be shared: NFS keeps a lock on a folder to one machine.
    """

    def __init__(self, path: Path, *, shared: bool = False, wait: bool = False) -> None:
        """Raises BlockingIOError if another holder is in the way. An exclusive lock makes its file."""
        self.release: Callable[[], object] = lambda: None
        self.enforced = False  # a file system with no locks grants every one
        if os.name != "posix":
            return
        import fcntl

        descriptor = os.open(path, os.O_RDONLY) if shared or path.is_dir() else open_for_locking(path)
        self.release = weakref.finalize(self, os.close, descriptor)
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
            self.enforced = True
        except OSError as error:
            self.release()
            if isinstance(error, BlockingIOError):
                raise

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def open_for_locking(path: Path) -> int:
    """A descriptor. NFS gives an exclusive lock only to a writer, and a local disk to a reader too."""
    writable = os.access(path, os.W_OK) or not path.exists()
    return os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o666)


def is_locked(path: Path, *, shared: bool = False) -> bool:
    """Whether some holder is in the way of a lock of this kind."""
    try:
        Lock(path, shared=shared).release()
    except BlockingIOError:
        return True
    return False


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Private to this user, and by default in TMPDIR. If this process is killed, the next one clears it."""
    parent = parent or Path(tempfile.gettempdir())
    _clear_abandoned(parent)
    folder, lock = _new_scratch(parent)
    try:
        yield folder
    finally:
        lock.release()  # first, as NFS keeps a folder that holds an open file
        shutil.rmtree(folder, ignore_errors=True)


def _new_scratch(parent: Path) -> tuple[Path, Lock]:
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
        # Until it is locked, another process may take it for abandoned.
        with suppress(FileNotFoundError):
            lock = Lock(folder / ".lock", wait=True)
            if not lock.enforced or (folder / ".lock").exists():
                return folder, lock


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if folder.is_symlink() or not stat.S_ISDIR(folder.stat().st_mode):
                continue
            with Lock(folder / ".lock") as lock:
                if lock.enforced:
                    shutil.rmtree(folder)


def flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def private_mode(path: Path) -> int:
    """The mode for a file of users' data. One that is already closed to the world keeps its own."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else OWNER_ONLY
    return OWNER_ONLY if mode & stat.S_IRWXO else mode


@contextmanager
def written_whole(path: Path, *, private: bool = True) -> Iterator[Path]:
    """A draft to write, which takes the path's place unless the body raises."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file; name a file to write")
    path = path.resolve()
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    with scratch_folder(path.parent) as scratch:
        yield (draft := scratch / path.name)
        if private:
            draft.chmod(private_mode(path))
        flush(draft)
        draft.replace(path)
        flush(path.parent)


def refuse_overwriting(out: Path, inputs: Iterable[Path]) -> None:
    """Raises InputError if `out` is one of these files, by any name, or lies in one of these folders."""
    for one in inputs:
        is_link_to_it = out.exists() and one.exists() and out.samefile(one)
        if is_link_to_it or out.resolve().is_relative_to(one.resolve()):
            raise InputError(f"writing {out} would change {one}, which this command reads; name another file")
