"""The embedded store: one SQLite file."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import Unavailable
from .store import FORMAT, MAX_EVENTS, PATIENCE_SECONDS, Event, require_format

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
);
CREATE INDEX IF NOT EXISTS histories ON events (user, time, arrival, item, action, id);
CREATE UNIQUE INDEX IF NOT EXISTS ids ON events (user, id) WHERE id NOTNULL;
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_TRIM = """
DELETE FROM events WHERE arrival IN (
    SELECT arrival FROM events WHERE user = ? ORDER BY time DESC, arrival DESC LIMIT -1 OFFSET ?
)"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        # One connection writes and one reads, so a ranking never waits for a commit to reach the disk.
        self._writer, self._reader = _Connection(path), _Connection(path)

    def append(self, events: Sequence[tuple[str, Event]]) -> int:
        with self._writer.transaction() as database:
            insert = "INSERT OR IGNORE INTO events (user, item, action, time, id) VALUES (?, ?, ?, ?, ?)"
            added = database.executemany(insert, ((user, *event) for user, event in events)).rowcount
            database.executemany(_TRIM, ((user, MAX_EVENTS) for user in {user for user, _ in events}))
        return added

    def history(self, user: str) -> list[Event]:
        with self._reader.transaction() as database:
            select = "SELECT item, action, time, id FROM events WHERE user = ? ORDER BY time, arrival"
            return list(map(Event._make, database.execute(select, (user,))))

    def erase(self, user: str) -> int:
        with self._writer.transaction() as database:
            erased = database.execute("DELETE FROM events WHERE user = ?", (user,)).rowcount
            database.commit()
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the journal would keep copies
        return erased

    def users(self) -> Iterator[str]:
        if not self._path.exists():
            raise Unavailable(f"there is no store at {self._path}")
        with self._reader.transaction() as database:
            return iter(
                [user for (user,) in database.execute("SELECT DISTINCT user FROM events ORDER BY user")]
            )

    def pin(self) -> str | None:
        if not self._path.exists():  # a server that stores nothing leaves no file
            return None
        with self._reader.transaction() as database:
            return database.execute("SELECT max(value) FROM settings WHERE name = 'pin'").fetchone()[0]

    def set_pin(self, pin: str) -> None:
        with self._writer.transaction() as database:
            database.execute("INSERT OR REPLACE INTO settings VALUES ('pin', ?)", (pin,))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class _Connection:
    """Opens on first use, and again after an error or when another file has taken the path."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._inode = path, threading.RLock(), 0
        self._database: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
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
        state = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        stored, tables = database.execute(state).fetchone()
        if stored:
            require_format(stored)
        elif tables:
            raise Unavailable("it is another program's database")
        else:
            database.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")
        database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        return database
