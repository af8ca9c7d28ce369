"""Rewriting the SQLite file after an erasure.

`secure_delete` zeroes a row where it is, but not the copies that it left in the spare room of other pages
as they were rebalanced. Only VACUUM removes those.
"""

import logging
import sqlite3
import time

from ...errors import StoreError
from ..checkpoints import Checkpoints
from ..rewrites import REWRITE_TRIED, REWRITTEN_TO, is_due
from .file import Connection
from .schema import change_settings

_PENDING = """
SELECT max(position), min(time), (SELECT page_count * page_size FROM pragma_page_count, pragma_page_size)
FROM erasures WHERE position > ?"""
_log = logging.getLogger(__name__)


def rewrite_if_due(writer: Connection, checkpoints: Checkpoints) -> None:
    """Rewrite the file if an erasure is due for that. Of several processes, one does it."""
    with writer.reading() as database:
        if not _due(database):
            return
    with writer.writing() as database:
        if not (position := _due(database)):
            return
        change_settings(database, {REWRITE_TRIED: repr(start := time.time())})
    checkpoints.drop_erased()
    with writer.in_turn() as database:
        database.execute("VACUUM")
        if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise StoreError("another program's long read keeps erased users in its journal")
        change_settings(database, {REWRITTEN_TO: str(position)})
    _log.info("Erased users are gone from the store's files, which took %.1f s", time.time() - start)


def _due(database: sqlite3.Connection) -> int:
    """The newest erasure's position, or 0."""
    settings = dict(database.execute("SELECT name, value FROM settings"))
    position, oldest, size = database.execute(_PENDING, (int(settings.get(REWRITTEN_TO, 0)),)).fetchone()
    return position if position and is_due(oldest, size, settings) else 0
