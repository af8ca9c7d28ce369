"""Which servers use a SQLite store. Each holds the lock on a file of its own, beside the store."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...disk import Lock, is_locked


class Servers:
    def __init__(self, store: Path) -> None:
        store = store.resolve()
        self._folder, self._prefix = store.parent, f".{store.name}.server-"
        self._in_use = store.with_name(f".{store.name}.lock")  # shared by servers; a restore takes it alone
        self._locks, self._own, self._notes = list[Lock](), None, list[str]()

    def join(self, notes: Sequence[str]) -> None:
        if self._own and self._own.exists() and self._notes == list(notes):
            return
        self._in_use.touch()
        own = self._folder / f"{self._prefix}{uuid.uuid4().hex}"
        locks = [Lock(self._in_use, shared=True, wait=True), Lock(own, wait=True)]
        own.write_text(",".join(notes))
        self.leave()
        self._locks, self._own, self._notes = locks, own, list(notes)
        self.notes()  # which clears those of servers that were killed

    def leave(self) -> None:
        if self._own:
            with suppress(OSError):
                self._own.unlink()
        for lock in self._locks:
            lock.release()
        self._locks, self._own = [], None

    def notes(self) -> set[str]:
        found = set[str]()
        for file in self._folder.glob(".*.server-*"):
            with suppress(OSError):
                if not file.name.startswith(self._prefix):
                    continue
                if is_locked(file, shared=True):
                    found.update(file.read_text().split(","))
                else:
                    file.unlink()
        return found - {""}

    def keep_away(self) -> Lock:
        """Raises BlockingIOError if a server uses the store."""
        return Lock(self._in_use)
