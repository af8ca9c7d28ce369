"""Copying the SQLite store out, and putting a new file in its place."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...models.disk import scratch_folder, written_whole
from ...models.errors import StoreError
from ...models.stores.sqlite.file import Connection, files_of
from ...models.stores.sqlite.schema import NEWEST_POSITION, NOTE_SPANS, NOTE_USERS
from ...models.stores.sqlite.store import SqliteStore
from ...models.stores.store import PATIENCE_SECONDS
from ..errors import Conflict
from .archive import POSITION, ROWS_PER_BATCH, TABLES, Batch, Decisions, counts_of, portable


class DamagedStore(StoreError):
    """Its file is no longer a database, so only a restore can mend it."""


class SqliteContents:
    def __init__(self, store: SqliteStore) -> None:
        self._store, self._path = store, store.path.resolve()

    def dump(self) -> Iterator[Batch]:
        with (
            self._snapshot() as copy,
            closing(SqliteStore(copy)) as store,
            closing(Connection(copy)) as connection,
            connection.reading() as database,
        ):
            names = database.execute("SELECT name FROM checkpoints ORDER BY serial").fetchall()
            yield from counts_of((name for (name,) in names), store.saved_counts)
            yield Batch(POSITION, database.execute(NEWEST_POSITION).fetchall())
            yield Batch("settings", list(portable(store.settings()).items()))
            for table, columns in TABLES.items():
                if table == "settings":
                    continue
                kept = "attributes != '{}'" if table == "users" else "true"
                cursor = database.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE {kept} ORDER BY 1")
                while rows := cursor.fetchmany(ROWS_PER_BATCH):
                    yield Batch(table, rows)

    def decisions(self) -> Decisions:
        try:
            return Decisions(portable(self._store.settings()), self._store.erasures())
        except StoreError as error:
            # SQLite reports a busy or unreachable file with a subclass, and that one may be read later.
            if type(error.__cause__) is sqlite3.DatabaseError:
                raise DamagedStore(str(error)) from error
            raise

    @contextmanager
    def unserved(self) -> Iterator[None]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = self._store.servers.keep_away()
        except BlockingIOError:
            raise Conflict(f"a server or another restore is using {self._path}; stop it first") from None
        with lock:
            yield

    def replace(self, batches: Iterable[Batch]) -> None:
        with written_whole(self._path) as draft:
            with closing(Connection(draft)) as connection, connection.writing() as database:
                for kind, rows in batches:
                    if kind == POSITION:
                        database.execute("INSERT INTO sqlite_sequence VALUES ('feed', ?)", rows[0])
                    else:
                        columns, blanks = ", ".join(TABLES[kind]), ", ".join("?" * len(TABLES[kind]))
                        database.executemany(f"INSERT INTO {kind} ({columns}) VALUES ({blanks})", rows)
                database.execute(NOTE_SPANS, (0,))
                database.execute(NOTE_USERS)
            # The old log would be played over the new file. It is folded in first, in case we get no further.
            if self._path.exists():
                with closing(Connection(self._path)) as old:
                    old.empty_journal()
            for journal in files_of(self._path)[1:]:
                journal.unlink(missing_ok=True)

    @contextmanager
    def _snapshot(self) -> Iterator[Path]:
        """Pages copy far faster than rows, and a long read would keep an erasure from emptying the log."""
        if not self._path.exists():
            raise StoreError(f"there is no store at {self._path}")
        with scratch_folder() as scratch:
            try:
                with closing(self._open()) as live, closing(sqlite3.connect(scratch / "copy")) as copy:
                    live.backup(copy)
            except sqlite3.Error as error:
                raise StoreError(f"cannot copy the store {self._path.name}: {error}") from error
            yield scratch / "copy"

    def _open(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._path.as_uri()}?mode=rw", PATIENCE_SECONDS, uri=True)
