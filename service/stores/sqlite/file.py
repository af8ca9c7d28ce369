"""The SQLite file: its tables, their upgrade from older formats, and a connection to it."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import Unavailable
from ..store import FORMAT, PATIENCE_SECONDS, require_format

# Each step makes the next format, and a new file takes them all.
_STEPS = (
    """
    CREATE TABLE events (
        arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
    );
    CREATE INDEX histories ON events (user, time, arrival, item, action, id);
    CREATE UNIQUE INDEX ids ON events (user, id) WHERE id NOTNULL;
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)
    """,
    """
    ALTER TABLE events ADD COLUMN impression TEXT;
    DROP INDEX histories;
    CREATE INDEX histories ON events (user, time, arrival, item, action, id, impression);

    CREATE TABLE impressions (
        arrival INTEGER PRIMARY KEY, id TEXT NOT NULL, user TEXT NOT NULL, items TEXT NOT NULL,
        context TEXT NOT NULL, time REAL NOT NULL, model_version INTEGER, UNIQUE (user, id)
    );
    CREATE INDEX impression_times ON impressions (time);
    CREATE TABLE labels (
        user TEXT, impression TEXT, label TEXT, waiting_since REAL, PRIMARY KEY (user, impression, label)
    ) WITHOUT ROWID;
    CREATE INDEX waiting_labels ON labels (waiting_since) WHERE waiting_since NOTNULL;

    -- With AUTOINCREMENT, no position is used again after the feed has emptied.
    CREATE TABLE feed (
        position INTEGER PRIMARY KEY AUTOINCREMENT, arrived REAL NOT NULL, user_key INTEGER NOT NULL,
        fact TEXT NOT NULL
    );
    CREATE INDEX feed_users ON feed (user_key);
    CREATE TABLE erasures (
        position INTEGER PRIMARY KEY, user_key INTEGER NOT NULL UNIQUE, time REAL NOT NULL
    );
    CREATE INDEX erasure_times ON erasures (time);

    CREATE TABLE items (revision INTEGER PRIMARY KEY, item TEXT NOT NULL UNIQUE, record TEXT, learned TEXT);

    CREATE TABLE checkpoints (
        serial INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token TEXT NOT NULL, position INTEGER NOT NULL,
        chunks INTEGER NOT NULL, feed_position INTEGER NOT NULL
    );
    CREATE TABLE drafts (token TEXT PRIMARY KEY, touched REAL NOT NULL);
    CREATE TABLE chunks (token TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (token, number))
    """,
)
_UPGRADE_SECONDS = 60  # another process may be rebuilding the index of a large file
NEWEST_POSITION = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'feed'"


class Connection:
    """Opens on first use, and again after an error or when another file has taken the path."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._inode = path, threading.RLock(), 0
        self._database: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """It begins with the first write. Whoever reads in order to write must BEGIN IMMEDIATE first."""
        with self._lock:
            try:
                if self._database and self._path.stat().st_ino != self._inode:
                    self.close()
                with self._database or self._open() as database:
                    yield database
            except (sqlite3.Error, OSError, Unavailable) as error:
                self.close()
                cause = error.strerror if isinstance(error, OSError) else error
                raise Unavailable(f"cannot use the store {self._path.name}: {cause}") from error

    def empty_journal(self) -> None:
        """It would keep copies of what was deleted."""
        with self.transaction() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(
            self._path, PATIENCE_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
        )
        self._database, self._inode = database, self._path.stat().st_ino
        stored = _format_of(database)
        database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        if not stored:
            _use_wal(database)
        if stored < FORMAT:
            _upgrade(database)
        return database


def _format_of(database: sqlite3.Connection) -> int:
    """0 for an empty file."""
    state = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    stored, tables = database.execute(state).fetchone()
    if stored:
        require_format(stored)
    elif tables:
        raise Unavailable("it is another program's database")
    return stored


def _use_wal(database: sqlite3.Connection) -> None:
    """Of two connections that ask at once, SQLite fails one without waiting."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            database.executescript("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _upgrade(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA busy_timeout = {_UPGRADE_SECONDS * 1000}")
    with database:
        database.execute("BEGIN IMMEDIATE")
        for step in _STEPS[_format_of(database) :]:  # asked again, as another process may have come first
            for statement in step.split(";"):  # executescript would commit
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT}")
    database.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")
