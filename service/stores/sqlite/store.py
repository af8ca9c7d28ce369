"""The calls of a store, as SQL."""

import json
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ....models.disk import Lock
from ....models.feed import ANONYMOUS, user_key
from ....models.requests.items import Edits
from ...errors import Unavailable
from ..records import (
    ERASED,
    LABELLED,
    SHOWN,
    as_json,
    counted_text,
    fact_text,
    label_text,
    labels_on,
    read_events,
    read_feed,
)
from ..store import (
    IMPRESSIONS_PER_PAGE,
    MAX_EVENTS,
    PIN,
    Event,
    Feed,
    Impression,
    ItemPage,
    Label,
    SplitHistory,
    removals_per_call,
)
from .checkpoints import SqliteCheckpoints
from .file import NEWEST_POSITION, Connection
from .items import edit_items, read_items
from .rewrite import rewrite_if_due

_ADD_EVENT = (
    "INSERT OR IGNORE INTO events (user, item, action, time, id, impression) VALUES (?, ?, ?, ?, ?, ?)"
)
# Binding a None is slow in Python's sqlite3, so plain events bind one less.
_ADD_PLAIN_EVENT = "INSERT OR IGNORE INTO events (user, item, action, time, id) VALUES (?, ?, ?, ?, ?)"
_TRIM = """
DELETE FROM events WHERE arrival IN (
    SELECT arrival FROM events WHERE user = ? ORDER BY time DESC, arrival DESC LIMIT -1 OFFSET ?
)"""
_NEWEST_FIRST = "FROM events WHERE user = ?1 ORDER BY time DESC, arrival DESC"
_NEWEST_EVENTS = f"SELECT item, action, time, id, impression {_NEWEST_FIRST} LIMIT ?2"
_NEWEST_BRIEFLY = f"SELECT item, action, time, arrival {_NEWEST_FIRST} LIMIT ?2"
# Three ranges of the index. With OR or OFFSET, SQLite takes twice as long over each row.
_OLDER_ITEMS = " UNION ALL ".join(
    f"SELECT CAST(group_concat(item, x'ff') AS BLOB) FROM events WHERE user = ?1 AND {earlier}"
    for earlier in ("time < ?2", "time IS ?2 AND arrival < ?3", "time IS NULL AND ?2 NOTNULL")
)
_OLDEST_TIME = "SELECT time FROM events WHERE user = ? ORDER BY time LIMIT 1"
_NEWEST_IMPRESSION = "SELECT max(time) FROM impressions"
# Two searches, since (time, arrival) > (?, ?) would pass over all the earlier ties for each page.
_PAGE = """
SELECT *, (SELECT group_concat(label, char(10)) FROM labels WHERE user = page.user AND impression = page.id)
FROM (
    SELECT * FROM impressions WHERE time = :time AND arrival > :arrival
    UNION ALL SELECT * FROM impressions WHERE time > :time
    ORDER BY time, arrival LIMIT :limit
) AS page ORDER BY time, arrival"""


class SqliteStore:
    def __init__(self, path: Path, pin: str = PIN) -> None:
        self.path, self._pin = path, pin
        self._served: Lock | None = None
        # Rankings have a connection to themselves, so they wait neither for the disk nor for a long read.
        self._writer, self._reader, self._bulk_reader = Connection(path), Connection(path), Connection(path)
        self._checkpoints = SqliteCheckpoints(self._writer, self._bulk_reader)

    def append(self, events: Sequence[tuple[str, Event]], counted: bool = False) -> int:
        with self._writer.transaction() as database:
            if counted or any(event.impression is not None for _, event in events):
                database.execute("BEGIN IMMEDIATE")
                now = time.time()
                added = sum(_add_event(database, user, event, counted, now) for user, event in events)
            else:
                rows = ((user, item, action, moment, id) for user, (item, action, moment, id, _) in events)
                added = database.executemany(_ADD_PLAIN_EVENT, rows).rowcount
            database.executemany(_TRIM, ((user, MAX_EVENTS) for user in {user for user, _ in events}))
        return added

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        with self._reader.transaction() as database:
            return read_events(database.execute(_NEWEST_EVENTS, (user, newest)))[::-1]

    def split_history(self, user: str, newest: int) -> SplitHistory:
        with self._reader.transaction() as database:
            database.execute("BEGIN")  # so that all reads see the same events
            events = database.execute(_NEWEST_BRIEFLY, (user, newest)).fetchall()[::-1]
            if len(events) < newest:
                return SplitHistory(b"", None, events)
            parts = database.execute(_OLDER_ITEMS, (user, *events[0][2:])).fetchall()
            (oldest_time,) = database.execute(_OLDEST_TIME, (user,)).fetchone()
        return SplitHistory(b"".join(part + b"\xff" for (part,) in parts if part), oldest_time, events)

    def edit_items(self, edits: Edits) -> int:
        return edit_items(self._writer, edits)

    def items(self, after: int, limit: int) -> ItemPage:
        return ItemPage({}, after, 0) if self._unmade() else read_items(self._bulk_reader, after, limit)

    def add_impressions(self, impressions: Sequence[Impression], keep_seconds: float) -> int:
        if not impressions and self._unmade():
            return 0
        with self._writer.transaction() as database:
            database.execute("BEGIN IMMEDIATE")
            now, (newest,) = time.time(), database.execute(_NEWEST_IMPRESSION).fetchone()
            times = [-math.inf if newest is None else newest, *(one.timestamp for one in impressions)]
            horizon = max(times) - keep_seconds
            added = sum(
                _add_impression(database, one, now) for one in impressions if one.timestamp >= horizon
            )
            _expire(database, horizon, now - keep_seconds, removals_per_call(len(impressions)))
        return added

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        self._require_file()
        return self._read_impressions()

    def newest_impression(self) -> float | None:
        if self._unmade():
            return None
        with self._bulk_reader.transaction() as database:
            return database.execute(_NEWEST_IMPRESSION).fetchone()[0]

    def feed(self, after: int, limit: int) -> Feed:
        if self._unmade():
            return Feed([], after, 0)
        with self._bulk_reader.transaction() as database:
            select = "SELECT position, user_key, fact FROM feed WHERE position > ? ORDER BY position LIMIT ?"
            entries = database.execute(select, (after, limit)).fetchall()
            (newest,) = database.execute(NEWEST_POSITION).fetchone()  # second, so it is never behind them
        return read_feed(entries, after, newest)

    def erase(self, user: str) -> int:
        key = user_key(user)
        with self._writer.transaction() as database:
            erased = database.execute("DELETE FROM events WHERE user = ?", (user,)).rowcount
            database.execute("DELETE FROM impressions WHERE user = ?", (user,))
            database.execute("DELETE FROM labels WHERE user = ?", (user,))
            database.execute("UPDATE feed SET user_key = ? WHERE user_key = ?", (ANONYMOUS, key))
            now = time.time()
            _add_fact(database, ANONYMOUS, fact_text(ERASED, now, str(key)), now)
            database.execute("INSERT OR REPLACE INTO erasures VALUES (last_insert_rowid(), ?, ?)", (key, now))
        self._writer.empty_journal()
        return erased

    def finish_erasures(self) -> None:
        if not self._unmade():
            rewrite_if_due(self._writer)

    def erased(self, since: float) -> list[int]:
        if self._unmade():
            return []
        with self._bulk_reader.transaction() as database:
            select = "SELECT user_key FROM erasures WHERE time >= ? ORDER BY time"
            return [key for (key,) in database.execute(select, (since,))]

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        self._checkpoints.save(name, position, data)

    def saved_counts(self, name: str) -> tuple[int, bytes] | None:
        return None if self._unmade() else self._checkpoints.load(name)

    def users(self) -> Iterator[str]:
        self._require_file()
        with self._reader.transaction() as database:
            return iter(
                [user for (user,) in database.execute("SELECT DISTINCT user FROM events ORDER BY user")]
            )

    def pin(self) -> str | None:
        return self.pins().get(self._pin)

    def set_pin(self, pin: str) -> None:
        with self._writer.transaction() as database:
            database.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (self._pin, pin))

    def pins(self) -> dict[str, str]:
        if not self.path.exists():
            return {}
        with self._reader.transaction() as database:
            return dict(database.execute(f"SELECT name, value FROM settings WHERE name GLOB '{PIN}*'"))

    def mark_served(self) -> None:
        with suppress(OSError):  # a folder that cannot be written holds no store to protect
            self._served = self._served or self.serving_lock(shared=True)

    def serving_lock(self, shared: bool) -> Lock:
        """On a file of its own, since closing the database's would drop SQLite's locks."""
        path = self.path.resolve()
        if not (lock := path.with_name(f".{path.name}.lock")).exists():
            lock.touch()
        return Lock(lock, shared=shared, wait=shared)

    def close(self) -> None:
        self._served = None
        for connection in self._bulk_reader, self._reader, self._writer:
            connection.close()

    def _unmade(self) -> bool:
        """A server that stores nothing leaves no file. A missing folder is an outage, not an empty store."""
        return not self.path.exists() and self.path.parent.is_dir()

    def _require_file(self) -> None:
        if not self.path.exists():
            raise Unavailable(f"there is no store at {self.path}")

    def _read_impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        cursor = {"time": -math.inf, "arrival": 0, "limit": IMPRESSIONS_PER_PAGE}
        while True:
            with self._bulk_reader.transaction() as database:
                page = database.execute(_PAGE, cursor).fetchall()
            if not page:
                return
            for arrival, id, user, items, context, moment, version, labels in page:
                impression = Impression(id, user, json.loads(items), json.loads(context), moment, version)
                yield impression, labels_on(impression, (labels or "").splitlines())
                cursor.update(time=moment, arrival=arrival)


def _add_event(database: sqlite3.Connection, user: str, event: Event, counted: bool, now: float) -> bool:
    if event.impression is None:
        added = database.execute(_ADD_EVENT, (user, *event)).rowcount > 0
        if added and counted:
            _add_fact(database, user_key(user), counted_text(event, now), now)
        return added
    label = label_text(event)
    row, known = (
        (user, event.impression, label),
        "SELECT 1 FROM labels WHERE (user, impression, label) = (?, ?, ?)",
    )
    if database.execute(known, row).fetchone() or not database.execute(_ADD_EVENT, (user, *event)).rowcount:
        return False
    select = "SELECT items, time, context FROM impressions WHERE user = ? AND id = ?"
    shown = database.execute(select, (user, event.impression)).fetchone()
    database.execute("INSERT INTO labels VALUES (?, ?, ?, ?)", (*row, None if shown else now))
    if shown and event.item in json.loads(shown[0]):
        _add_fact(database, user_key(user), fact_text(LABELLED, shown[1], label, shown[2]), now)
    return True


def _add_impression(database: sqlite3.Connection, impression: Impression, now: float) -> bool:
    id, user, items, context, moment, version = impression
    items_text, context_text, key = as_json(items), as_json(context), user_key(user)
    insert = "INSERT OR IGNORE INTO impressions VALUES (NULL, ?, ?, ?, ?, ?, ?)"
    if not database.execute(insert, (id, user, items_text, context_text, moment, version)).rowcount:
        return False
    _add_fact(database, key, fact_text(SHOWN, moment, items_text, context_text), now)
    its_own = "WHERE user = ? AND impression = ?"
    if waiting := database.execute(f"SELECT label FROM labels {its_own}", (user, id)).fetchall():
        database.execute(f"UPDATE labels SET waiting_since = NULL {its_own}", (user, id))
        for (label,) in waiting:
            if json.loads(label)[0] in items:
                _add_fact(database, key, fact_text(LABELLED, moment, label, context_text), now)
    return True


def _add_fact(database: sqlite3.Connection, key: int, fact: str, now: float) -> None:
    database.execute("INSERT INTO feed VALUES (NULL, ?, ?, ?)", (now, key, fact))


def _expire(database: sqlite3.Connection, horizon: float, arrived_by: float, limit: int) -> None:
    old = "SELECT user, id FROM impressions WHERE time < ? ORDER BY time LIMIT ?"
    waiting = "SELECT user, impression FROM labels WHERE waiting_since < ? LIMIT ?"
    expired = database.execute(old, (horizon, limit)).fetchall()
    never_came = database.execute(waiting, (arrived_by, limit)).fetchall()
    database.executemany("DELETE FROM impressions WHERE user = ? AND id = ?", expired)
    database.executemany("DELETE FROM labels WHERE user = ? AND impression = ?", expired + never_came)
    # Only from the front, so that a clock that was set back makes no gap.
    last = 0
    for position, arrived in database.execute(
        "SELECT position, arrived FROM feed ORDER BY 1 LIMIT ?", (limit,)
    ):
        if arrived >= arrived_by:
            break
        last = position
    database.execute("DELETE FROM feed WHERE position <= ?", (last,))
