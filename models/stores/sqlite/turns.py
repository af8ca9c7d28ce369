"""Making the writers of one SQLite file take turns, whatever their processes.

SQLite's own lock has no queue, so a busy writer can starve another. Nor does it cover a checkpoint of the
write-ahead log, and up to release 3.51.2 a checkpoint that races another connection's write can lose commits.
So every write, with the checkpoint that may end it, runs in a turn.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...disk import open_for_locking
from ...errors import StoreError

WAIT_SECONDS = 30  # only a stopped process, or the rewrite of a very large file, holds a turn so long
_POLL_SECONDS = 0.001


class Turns:
    """One connection's place in the line of writers. One thread at a time may use it."""

    def __init__(self, store: Path) -> None:
        store, self._files = store.resolve(), ExitStack()
        self._next, self._writing = (self._open(store, name) for name in ("next", "writing"))

    @contextmanager
    def take(self) -> Iterator[None]:
        deadline = time.monotonic() + WAIT_SECONDS
        with ExitStack() as turn:
            # Whoever waits holds `next`, so the writer before cannot go again first.
            with _locked(self._next, deadline):
                turn.enter_context(_locked(self._writing, deadline))
            yield

    def close(self) -> None:
        self._files.close()

    def _open(self, store: Path, name: str) -> int:
        """A file of its own, since closing the database's would drop SQLite's locks."""
        descriptor = open_for_locking(store.with_name(f".{store.name}.{name}"))
        self._files.callback(os.close, descriptor)
        return descriptor


@contextmanager
def _locked(descriptor: int, deadline: float) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    while not _try_lock(descriptor):
        if time.monotonic() > deadline:
            raise StoreError(f"another process has been writing to it for over {WAIT_SECONDS} s")
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _try_lock(descriptor: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
