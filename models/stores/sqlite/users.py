"""Changing one user's data in the SQLite store. Each function runs inside a transaction."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from ...feed import user_key
from ..records import LABELLED, MERGED, RETRACTED, as_json, fact_text, label_text
from ..store import Event, merged_id
from .adding import note_changes
from .feed import FeedWriter

_DESCRIBE = """
INSERT INTO users (user, attributes) VALUES (?1, json_patch('{}', ?2))
ON CONFLICT (user) DO UPDATE SET attributes = json_patch(coalesce(attributes, '{}'), ?2)"""
# In these, ?1 is the user who is merged into ?2, and ?3 ends an id that both use for different things.
_OTHER_SLATES = """
SELECT own.id FROM impressions AS own JOIN impressions AS theirs USING (id)
WHERE own.user = ?1 AND theirs.user = ?2 AND own.items != theirs.items"""
_SET_APART = (
    f"UPDATE events SET impression = impression || ?3 WHERE user = ?1 AND impression IN ({_OTHER_SLATES})",
    f"UPDATE labels SET impression = impression || ?3 WHERE user = ?1 AND impression IN ({_OTHER_SLATES})",
    f"UPDATE impressions SET id = id || ?3 WHERE user = ?1 AND id IN ({_OTHER_SLATES})",
    """UPDATE events AS own SET id = id || ?3 WHERE user = ?1 AND EXISTS (
        SELECT 1 FROM events WHERE user = ?2 AND id = own.id
        AND (item != own.item OR action IS NOT own.action)
    )""",
)
_DROP_SHARED_LABELS = """
DELETE FROM events AS own WHERE user = ?1 AND impression NOTNULL AND value ISNULL AND EXISTS (
    SELECT 1 FROM events WHERE user = ?2 AND (impression, item) = (own.impression, own.item)
    AND action IS own.action
)"""
# A label may have been sent under one of the two, and its impression under the other.
_NOW_SHOWN = """
SELECT label, impression, items, time, context FROM labels JOIN impressions
ON (impressions.user, id) = (labels.user, impression) WHERE labels.user = ? AND waiting_since NOTNULL"""


def describe(database: sqlite3.Connection, users: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    database.executemany(_DESCRIBE, ((user, as_json(attributes)) for user, attributes in users))
    note_changes(database, {user for user, _ in users})


def attributes_of(database: sqlite3.Connection, user: str) -> dict[str, Any]:
    found = database.execute("SELECT attributes FROM users WHERE user = ?", (user,)).fetchone()
    return json.loads(found[0]) if found and found[0] else {}


def delete_event(database: sqlite3.Connection, user: str, id: str) -> int:
    select = "SELECT item, action, time, id, impression, value FROM events WHERE user = ? AND id = ?"
    if not (row := database.execute(select, (user, id)).fetchone()):
        return 0
    event = Event(*row)
    database.execute("DELETE FROM events WHERE user = ? AND id = ?", (user, id))
    slate, label = (user, event.impression), label_text(event)
    database.execute("DELETE FROM labels WHERE (user, impression, label) = (?, ?, ?)", (*slate, label))
    shown = database.execute("SELECT time FROM impressions WHERE (user, id) = (?, ?)", slate).fetchone()
    with FeedWriter(database) as feed:
        dated = shown[0] if shown else event.timestamp or 0.0
        feed.add(user_key(user), fact_text(RETRACTED, feed.now, label, repr(dated)))
    note_changes(database, [user])
    return 1


def merge(database: sqlite3.Connection, source: str, target: str) -> int:
    for statement in _SET_APART:
        database.execute(statement, (source, target, merged_id("", source)))
    database.execute(_DROP_SHARED_LABELS, (source, target))
    attributes, moved = attributes_of(database, source) | attributes_of(database, target), {}
    for table in "events", "impressions", "labels":
        move = f"UPDATE OR IGNORE {table} SET user = ?2 WHERE user = ?1"
        moved[table] = database.execute(move, (source, target)).rowcount
    for table in *moved, "users":
        database.execute(f"DELETE FROM {table} WHERE user = ?", (source,))
    describe(database, [(target, attributes)])
    is_first = database.execute("INSERT OR IGNORE INTO merges VALUES (?, ?)", (target, source)).rowcount
    with FeedWriter(database) as feed:
        if is_first or any(moved.values()):
            feed.add(user_key(target), fact_text(MERGED, feed.now, as_json([user_key(source)])))
        for label, id, items, moment, context in database.execute(_NOW_SHOWN, (target,)).fetchall():
            database.execute(
                "UPDATE labels SET waiting_since = NULL WHERE (user, impression) = (?, ?)", (target, id)
            )
            if json.loads(label)[0] in json.loads(items):
                feed.add_of_slate(target, LABELLED, moment, label, context)
    return moved["events"]
