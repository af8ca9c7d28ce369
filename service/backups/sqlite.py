"""Copying the SQLite store out, and putting a new file in its place."""

import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...models.disk import written_whole
from ..errors import Conflict, Unavailable
from ..stores.sqlite.file import NEWEST_POSITION, Connection
from ..stores.sqlite.store import SqliteStore
from ..stores.store import PATIENCE_SECONDS, PIN
from .archive import POSITION, ROWS_PER_BATCH, TABLES, Batch, counts_of


class SqliteContents:
    def __init__(self, store: SqliteStore) -> None:
        self._store, self._path = store, store.path.resolve()

    def dump(self) -> Iterator[Batch]:
        with (
            self._snapshot() as copy,
            closing(SqliteStore(copy)) as store,
            closing(Connection(copy)) as connection,
            connection.transaction() as database,
        ):
            database.execute(f"DELETE FROM settings WHERE name NOT GLOB '{PIN}*'")  # they describe one file
            names = database.execute("SELECT name FROM checkpoints ORDER BY serial").fetchall()
            yield from counts_of(store, (name for (name,) in names))
            yield Batch(POSITION, database.execute(NEWEST_POSITION).fetchall())
            for table, columns in TABLES.items():
                cursor = database.execute(f"SELECT {', '.join(columns)} FROM {table} ORDER BY 1")
                while rows := cursor.fetchmany(ROWS_PER_BATCH):
                    yield Batch(table, rows)

    @contextmanager
    def unserved(self) -> Iterator[None]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = self._store.serving_lock(shared=False)
        except BlockingIOError:
            raise Conflict(f"a server or another restore is using {self._path}; stop it first") from None
        with lock:
            yield

    def replace(self, batches: Iterable[Batch]) -> None:
        with written_whole(self._path) as draft:
            with closing(Connection(draft)) as connection, connection.transaction() as database:
                for kind, rows in batches:
                    if kind == POSITION:
                        database.execute("INSERT INTO sqlite_sequence VALUES ('feed', ?)", rows[0])
                    else:
                        columns, blanks = ", ".join(TABLES[kind]), ", ".join("?" * len(TABLES[kind]))
                        database.executemany(f"INSERT INTO {kind} ({columns}) VALUES ({blanks})", rows)
            # The old log would be played over the new file. It is folded in first, in case we get no further.
            with suppress(sqlite3.Error), closing(self._open()) as old:
                old.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            for suffix in "-wal", "-shm", "-journal":
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    @contextmanager
    def _snapshot(self) -> Iterator[Path]:
        """Pages copy far faster than rows, and a long read would keep an erasure from emptying the log."""
        if not self._path.exists():
            raise Unavailable(f"there is no store at {self._path}")
        with tempfile.TemporaryDirectory(prefix="jagrank-") as scratch:
            try:
                with closing(self._open()) as live, closing(sqlite3.connect(Path(scratch, "copy"))) as copy:
                    live.backup(copy)
            except sqlite3.Error as error:
                raise Unavailable(f"cannot copy the store {self._path.name}: {error}") from error
            yield Path(scratch, "copy")

    def _open(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._path.as_uri()}?mode=rw", PATIENCE_SECONDS, uri=True)
