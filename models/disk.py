"""Sharing a disk with other processes: files that appear whole, and locks that end with their holder."""

import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


def flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the path's place unless the body raises."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file; name a file to write")
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        draft.touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield draft
        flush(draft)
        draft.replace(path)
        flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


class Lock:
    """On a file or a folder, until it is released or dropped. It is granted where there are no locks."""

    def __init__(self, path: Path, *, shared: bool = False, wait: bool = False) -> None:
        """Raises BlockingIOError if another holder is in the way."""
        self.release: Callable[[], object] = lambda: None
        if os.name == "posix":
            import fcntl

            descriptor = os.open(path, os.O_RDONLY)
            self.release = weakref.finalize(self, os.close, descriptor)
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            try:
                fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
            except OSError as error:
                self.release()
                if isinstance(error, BlockingIOError):
                    raise

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()
