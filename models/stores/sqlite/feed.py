"""The feed in SQLite: the facts that live counters follow, in the order in which they were stored."""

import math
import sqlite3
import time
from typing import Self

from ...feed import user_key
from ..records import fact_text, read_all, read_feed
from ..store import EXPIRED_UNTIL, Feed
from .file import Connection, for_all
from .schema import NEWEST_POSITION, NOTE_SPANS

# Many entries share a row, since each row lets go of Python's lock and must win it back from the event loop.
# Fifty of the largest facts still fit in one of SQLite's strings.
_ENTRIES = """
SELECT group_concat('[' || position || ',' || user_key || ',' || fact || ']')
FROM (SELECT position, user_key, fact FROM feed WHERE position > ? ORDER BY position LIMIT ?)
GROUP BY position / 50"""
_EXPIRED_UNTIL = f"SELECT CAST(value AS REAL) FROM settings WHERE name = '{EXPIRED_UNTIL}'"


def feed_after(connection: Connection, after: int, limit: int) -> Feed:
    """Up to `limit` facts after a position. They are parsed once the connection is free for other reads."""
    with connection.reading() as database:
        rows = database.execute(_ENTRIES, (after, limit)).fetchall()
        (newest,) = database.execute(NEWEST_POSITION).fetchone()  # second, so it is never behind them
    return read_feed(sorted(read_all(entries for (entries,) in rows)), after, newest)


def expired_until(database: sqlite3.Connection) -> float:
    """The moment of the newest impression that has expired."""
    found = database.execute(_EXPIRED_UNTIL).fetchone()
    return found[0] if found else -math.inf


class FeedWriter:
    """Gathers one call's facts, and adds them as it ends."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.now, self._database = time.time(), database
        self._expired_until, self._rows = expired_until(database), list[tuple[float, int, str]]()

    def add(self, key: int, fact: str) -> None:
        self._rows.append((self.now, key, fact))

    def add_of_slate(self, user: str, kind: int, moment: float, subject: str, context: str) -> None:
        if moment > self._expired_until:
            self.add(user_key(user), fact_text(kind, moment, subject, context))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._rows and not error:
            (before,) = self._database.execute(NEWEST_POSITION).fetchone()
            for_all(self._database, "INSERT INTO feed (arrived, user_key, fact) VALUES {}", self._rows)
            self._database.execute(NOTE_SPANS, (before,))
