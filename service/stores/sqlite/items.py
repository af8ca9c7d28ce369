"""Stored items in SQLite. Each change takes the next revision, by which servers find what is new."""

import sqlite3
from itertools import chain
from typing import Any

from ....models.requests.items import Edits, StoredItem, edited
from ..store import ItemPage, added_by, has_room, require_room
from .file import Connection

_NEWEST = "SELECT coalesce(max(revision), 0) FROM items"
_SELECT = "SELECT item, record, learned FROM items WHERE item IN (VALUES {})"
_ROWS_A_STATEMENT = 200


def edit_items(writer: Connection, edits: Edits) -> int:
    with writer.transaction() as database:
        database.execute("BEGIN IMMEDIATE")
        found = _for_all(database, _SELECT, list({(item,) for item, _ in edits}))
        changed = edited(before := {item: StoredItem(*own) for item, *own in found}, edits)
        (newest,) = database.execute(_NEWEST).fetchone()
        # Counting reads every row, and there are never more items than revisions.
        if (added := added_by(before, changed)) > 0 and not has_room(added, newest):
            require_room(
                added, database.execute("SELECT count(*) FROM items WHERE record NOTNULL").fetchone()[0]
            )
        rows = [(at, item, *now) for at, (item, now) in enumerate(changed.items(), newest + 1)]
        _for_all(database, "INSERT OR REPLACE INTO items VALUES {}", rows)
    return len(changed)


def read_items(reader: Connection, after: int, limit: int) -> ItemPage:
    with reader.transaction() as database:
        select = "SELECT revision, item, record, learned FROM items WHERE revision > ? ORDER BY 1 LIMIT ?"
        rows = database.execute(select, (after, limit)).fetchall()
        (newest,) = database.execute(_NEWEST).fetchone()  # second, so it is never behind them
    return ItemPage.of(rows, after, newest)


def _for_all(database: sqlite3.Connection, statement: str, rows: list[tuple[Any, ...]]) -> list[Any]:
    """Many rows at a time, since each statement lets go of Python's lock and must win it back."""
    found = []
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        blanks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        found += database.execute(statement.format(blanks), list(chain.from_iterable(some)))
    return found
