"""A connection to the SQLite file."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from ...disk import OWNER_ONLY, private_mode
from ...errors import StoreError
from ..store import FORMAT, PATIENCE_SECONDS
from .schema import format_of, upgrade
from .turns import Turns

_ROWS_A_STATEMENT = 200
_JOURNAL_PAGES = 4_000  # 16 MB. Writes keep changing the same index pages, so fewer checkpoints copy less
_creating = threading.Lock()


class Connection:
    """Opens on first use, and again after an error or when another file has taken the path."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._inode = path, threading.RLock(), 0
        self._database: sqlite3.Connection | None = None
        self._turns: Turns | None = None

    @property
    def is_open(self) -> bool:
        return self._database is not None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Each statement sees the file as it is then, unless BEGIN comes first."""
        with self._lock:
            try:
                if self._database and self._path.stat().st_ino != self._inode:
                    self.close()
                with self._database or self._open() as database:
                    yield database
            except (sqlite3.Error, OSError, StoreError) as error:
                self.close()
                cause = error.strerror if isinstance(error, OSError) else error
                raise StoreError(f"cannot use the store {self._path.name}: {cause}") from error

    @contextmanager
    def in_turn(self) -> Iterator[sqlite3.Connection]:
        """For what changes the file outside a transaction: a checkpoint, or VACUUM."""
        with self.reading() as database, self._own_turns().take():
            yield database

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is committed unless the body raises."""
        with self.in_turn() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def empty_journal(self) -> None:
        """It would keep copies of what was deleted. If this fails, the next rewrite empties it."""
        with suppress(StoreError), self.in_turn() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            if self._turns:
                self._turns.close()
            self._database = self._turns = None

    def _own_turns(self) -> Turns:
        self._turns = self._turns or Turns(self._path)
        return self._turns

    def _open(self) -> sqlite3.Connection:
        # Closing any descriptor drops this process's locks on the file, so no connection may come between.
        with _creating, suppress(FileExistsError):
            self._path.touch(OWNER_ONLY, exist_ok=False)  # SQLite gives its journal the same mode
        database = sqlite3.connect(
            self._path, PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._database, self._inode = database, self._path.stat().st_ino
        stored = format_of(database)
        database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        database.execute(f"PRAGMA wal_autocheckpoint = {_JOURNAL_PAGES}")
        if stored < FORMAT:
            with self._own_turns().take():
                _use_wal(database)
                upgrade(database)
            _make_private(self._path.resolve())
        return database


def for_all(database: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Runs a statement with the rows in place of its `{}`, and returns what it finds.

    Many rows go at a time, since each statement lets go of Python's lock and must win it back.
    """
    found = []
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        blanks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        found += database.execute(statement.format(blanks), list(chain.from_iterable(some)))
    return found


def files_of(store: Path) -> list[Path]:
    """The database and its journals, whether they exist or not."""
    return [Path(f"{store}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]


def _make_private(store: Path) -> None:
    mode = private_mode(store)
    for file in files_of(store):
        with suppress(FileNotFoundError, PermissionError):  # only its owner may
            file.chmod(mode)


def _use_wal(database: sqlite3.Connection) -> None:
    """While another connection reads, SQLite may fail this without waiting."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            database.executescript("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
