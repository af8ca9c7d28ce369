"""Stored items in SQLite. Each change takes the next revision, by which servers find what is new."""

from ....models.requests.items import Edits, StoredItem, edited
from ..store import ItemPage, added_by, require_room
from .file import Connection

_NEWEST = "SELECT coalesce(max(revision), 0) FROM items"


def edit_items(writer: Connection, edits: Edits) -> int:
    with writer.transaction() as database:
        database.execute("BEGIN IMMEDIATE")
        select = "SELECT record, learned FROM items WHERE item = ?"
        found = ((item, database.execute(select, (item,)).fetchone()) for item in {item for item, _ in edits})
        changed = edited(before := {item: StoredItem(*row) for item, row in found if row}, edits)
        if (added := added_by(before, changed)) > 0:
            require_room(
                added, database.execute("SELECT count(*) FROM items WHERE record NOTNULL").fetchone()[0]
            )
        (newest,) = database.execute(_NEWEST).fetchone()
        rows = ((at, item, *now) for at, (item, now) in enumerate(changed.items(), newest + 1))
        database.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?)", rows)
    return len(changed)


def read_items(reader: Connection, after: int, limit: int) -> ItemPage:
    with reader.transaction() as database:
        select = "SELECT revision, item, record, learned FROM items WHERE revision > ? ORDER BY 1 LIMIT ?"
        rows = database.execute(select, (after, limit)).fetchall()
        (newest,) = database.execute(_NEWEST).fetchone()  # second, so it is never behind them
    return ItemPage.of(rows, after, newest)
