"""Rewriting the SQLite file after an erasure.

`secure_delete` zeroes a row where it is, but not the copies that it left in the spare room of other pages
as they were rebalanced. Only VACUUM removes those. Writes wait for it, so a larger file has it more rarely.
"""

import logging
import sqlite3
import time

from ...errors import Unavailable
from .file import Connection

_BYTES_PER_SECOND = 100_000  # of waiting; VACUUM is some hundred times as fast
_LONGEST_WAIT_SECONDS = 23 * 3_600
_SETTING = "coalesce((SELECT CAST(value AS REAL) FROM settings WHERE name = '{}'), 0)"
_PENDING = f"""
SELECT max(position), min(time), {_SETTING.format("rewrite_tried")},
    (SELECT page_count * page_size FROM pragma_page_count, pragma_page_size)
FROM erasures WHERE position > {_SETTING.format("rewritten_to")}"""
_SET = "INSERT OR REPLACE INTO settings VALUES (?, ?)"
_log = logging.getLogger(__name__)


def rewrite_if_due(writer: Connection) -> None:
    """Its state is in the file, so a restart forgets nothing, and of several processes one does it."""
    with writer.transaction() as database:
        if not _due(database):
            return
        database.execute("BEGIN IMMEDIATE")
        if not (position := _due(database)):
            return
        database.execute(_SET, ("rewrite_tried", start := time.time()))
    with writer.transaction() as database:
        database.execute("VACUUM")
        if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise Unavailable("another program's long read keeps erased users in its journal")
        database.execute(_SET, ("rewritten_to", position))
    _log.info("Erased users are gone from the store's files, which took %.1f s", time.time() - start)


def _due(database: sqlite3.Connection) -> int:
    """The newest erasure's position, or 0."""
    position, oldest, tried, size = database.execute(_PENDING).fetchone()
    wait = min(size / _BYTES_PER_SECOND, _LONGEST_WAIT_SECONDS)
    return position if position and time.time() >= max(oldest, tried) + wait else 0
