"""Checkpoints as rows of the SQLite file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..checkpoints import DRAFT_SECONDS, KEPT_NAMES, Checkpoints
from .file import Connection
from .schema import NEWEST_POSITION

_PUBLISH = f"""
INSERT OR REPLACE INTO checkpoints (name, token, position, chunks, feed_position)
SELECT :name, :token, :position, :count, ({NEWEST_POSITION})
WHERE :count = (SELECT count(*) FROM chunks WHERE token = :token)"""
_DROP_ERASED = """
DELETE FROM checkpoints
WHERE name != ? AND min(position, feed_position) < (SELECT max(position) FROM erasures)"""
_DROP_OLDEST = (
    "DELETE FROM checkpoints WHERE serial NOT IN (SELECT serial FROM checkpoints ORDER BY 1 DESC LIMIT ?)"
)
_DROP_A_CHUNK = """
DELETE FROM chunks WHERE rowid = (
    SELECT rowid FROM chunks WHERE token NOT IN (SELECT token FROM checkpoints UNION SELECT token FROM drafts)
)"""


class SqliteCheckpoints(Checkpoints):
    def __init__(self, writer: Connection, reader: Connection) -> None:
        self._writer, self._reader = writer, reader

    def drop_erased(self) -> None:
        with self._writer.writing() as database:
            database.execute(_DROP_ERASED, ("",))
        self._tidy("")

    def _write(self, token: str, number: int, chunk: memoryview) -> None:
        if not number:
            self._tidy(token)  # make room first, or saves that keep crashing would fill the disk
        with self._turn() as database:
            database.execute("INSERT OR REPLACE INTO drafts VALUES (?, ?)", (token, time.time()))
            database.execute("INSERT INTO chunks VALUES (?, ?, ?)", (token, number, chunk))

    def _publish(self, name: str, token: str, position: int, count: int) -> bool:
        with self._writer.writing() as database:
            checkpoint = {"name": name, "token": token, "position": position, "count": count}
            if not database.execute(_PUBLISH, checkpoint).rowcount:
                return False
            database.execute(_DROP_ERASED, (name,))
            database.execute(_DROP_OLDEST, (KEPT_NAMES,))
        return True

    def _tidy(self, token: str) -> None:
        with self._writer.writing() as database:
            abandoned = time.time() - DRAFT_SECONDS
            database.execute("DELETE FROM drafts WHERE token = ? OR touched < ?", (token, abandoned))
        dropped = 0
        while self._drop_a_chunk():
            dropped += 1
        if dropped:
            self._writer.empty_journal()  # an old checkpoint may hold an erased user's counts

    def _drop_a_chunk(self) -> bool:
        """One at a time, since deleting overwrites it."""
        with self._turn() as database:
            return database.execute(_DROP_A_CHUNK).rowcount > 0

    def _find(self, name: str) -> tuple[str, int, int] | None:
        with self._reader.reading() as database:
            select = "SELECT token, position, chunks FROM checkpoints WHERE name = ?"
            return database.execute(select, (name,)).fetchone()

    def _read(self, token: str, number: int) -> bytes | None:
        with self._reader.reading() as database:
            select = "SELECT data FROM chunks WHERE token = ? AND number = ?"
            row = database.execute(select, (token, number)).fetchone()
        return row[0] if row else None

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        """A write, then a rest as long. Threads do not queue, so an unbroken run would starve the others."""
        with self._writer.writing() as database:
            started = time.monotonic()
            yield database
        time.sleep(time.monotonic() - started)
