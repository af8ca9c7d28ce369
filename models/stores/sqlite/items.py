"""Stored items in SQLite. Each change takes the next revision, by which servers find what is new."""

import sqlite3

from ...requests.items import Edits, StoredItem, edited
from ..store import ItemPage, added_by, has_room, require_room
from .file import for_all

_NEWEST = "SELECT coalesce(max(revision), 0) FROM items"
_SELECT = "SELECT item, record, learned FROM items WHERE item IN (VALUES {})"


def edit_items(database: sqlite3.Connection, edits: Edits) -> int:
    found = for_all(database, _SELECT, list({(item,) for item, _ in edits}))
    changed = edited(before := {item: StoredItem(*own) for item, *own in found}, edits)
    (newest,) = database.execute(_NEWEST).fetchone()
    # Counting reads every row, and there are never more items than revisions.
    if (added := added_by(before, changed)) > 0 and not has_room(added, newest):
        require_room(added, database.execute("SELECT count(*) FROM items WHERE record NOTNULL").fetchone()[0])
    rows = [(at, item, *now) for at, (item, now) in enumerate(changed.items(), newest + 1)]
    for_all(database, "INSERT OR REPLACE INTO items VALUES {}", rows)
    return len(changed)


def read_items(database: sqlite3.Connection, after: int, limit: int) -> ItemPage:
    select = "SELECT revision, item, record, learned FROM items WHERE revision > ? ORDER BY 1 LIMIT ?"
    rows = database.execute(select, (after, limit)).fetchall()
    (newest,) = database.execute(_NEWEST).fetchone()  # second, so it is never behind them
    return ItemPage.of(rows, after, newest)
