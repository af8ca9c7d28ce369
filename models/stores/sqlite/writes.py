"""What adding, expiring and erasing do to the SQLite store's rows. Each runs inside a transaction."""

import json
import math
import sqlite3
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from ...feed import ANONYMOUS, EVENTS_QUOTA, NO_USER, REPEATED, SHOWS_QUOTA, is_erased, user_key
from ..records import (
    LABELLED,
    SHOWN,
    as_json,
    context_text,
    counted_text,
    details_text,
    erasure_text,
    fact_text,
    label_text,
)
from ..store import EXPIRED_UNTIL, MAX_EVENTS, REMOVALS_PER_CALL, SPAN, Added, Event, Impression
from .file import for_all
from .schema import NEWEST_POSITION, NOTE_SPANS

_ADD_EVENT = """
INSERT OR IGNORE INTO events (user, item, action, time, id, impression, value) VALUES (?, ?, ?, ?, ?, ?, ?)"""
# Binding a None is slow in Python's sqlite3, so plain events bind fewer.
_ADD_PLAIN_EVENT = "INSERT OR IGNORE INTO events (user, item, action, time, id) VALUES (?, ?, ?, ?, ?)"
# Random, so that a user who is erased and comes back never has an earlier revision again.
_REVISE = """
INSERT INTO users (user, revision) VALUES (?, random() | 1)
ON CONFLICT (user) DO UPDATE SET revision = excluded.revision"""
_TRIM = """
DELETE FROM events WHERE arrival IN (
    SELECT arrival FROM events WHERE user = ? ORDER BY time DESC, arrival DESC LIMIT -1 OFFSET ?
)"""
# Without their user, nothing else would tell a counter which facts were past the quota.
_MARK_REPEATS = f"""
UPDATE feed SET user_key = {REPEATED} WHERE position IN (
    SELECT position FROM (
        SELECT position, is_plain, row_number() OVER (
            PARTITION BY subject,
                CAST(moment / iif(is_plain, {EVENTS_QUOTA.seconds}, {SHOWS_QUOTA.seconds}) AS INT)
            ORDER BY position
        ) AS times FROM (
            SELECT position, json_extract(fact, '$[1]') AS moment, json_extract(fact, '$[2]') AS subject,
                fact LIKE '%,null]' AS is_plain
            FROM feed WHERE user_key = ?
        )
    ) WHERE times > iif(is_plain, {EVENTS_QUOTA.times}, {SHOWS_QUOTA.times})
)"""
_EXPIRED_UNTIL = f"SELECT CAST(value AS REAL) FROM settings WHERE name = '{EXPIRED_UNTIL}'"


def add_events(
    database: sqlite3.Connection, events: Sequence[tuple[str, Event]], counted: bool, added: Added
) -> int:
    users = {user for user, _ in events} - {NO_USER}
    erasures = _erasures_of(database, users)
    kept = {at: one for at, one in enumerate(events) if not is_erased(erasures, one[0], one[1].timestamp)}
    if counted or any(event.impression is not None or event.value is not None for _, event in events):
        with FeedWriter(database) as feed:
            for at, (user, event) in kept.items():
                is_new, version = _add_event(database, feed, user, event, counted)
                added |= {at: version} if is_new else {}

    else:
        added |= dict.fromkeys(_add_plain_events(database, kept))
    note_changes(database, {user for user, _ in kept.values()} & users)
    return len(added)


def note_changes(database: sqlite3.Connection, users: Collection[str]) -> None:
    """Trim these users' histories and renew their revisions, after their data has changed."""
    database.executemany(_TRIM, ((user, MAX_EVENTS) for user in users))
    database.executemany(_REVISE, ((user,) for user in users))


def add_impressions(database: sqlite3.Connection, impressions: Sequence[Impression], added: Added) -> int:
    erasures = _erasures_of(database, {one.user for one in impressions})
    with FeedWriter(database) as feed:
        for at, one in enumerate(impressions):
            if not is_erased(erasures, one.user, one.timestamp) and _add_impression(database, feed, one):
                added[at] = one.model_version
    return len(added)


def relabel(database: sqlite3.Connection, events: Sequence[tuple[str, Event]]) -> None:
    insert = (
        "INSERT OR IGNORE INTO labels SELECT user, id, ?, NULL FROM impressions WHERE (user, id) = (?, ?)"
    )
    database.executemany(insert, ((label_text(event), user, event.impression) for user, event in events))


def erase(database: sqlite3.Connection, user: str) -> int:
    key = user_key(user)
    events = database.execute("DELETE FROM events WHERE user = ?", (user,)).rowcount
    sources = database.execute("SELECT source FROM merges WHERE target = ?", (user,)).fetchall()
    database.execute("DELETE FROM merges WHERE target = ?1 OR source = ?1", (user,))
    for table in "impressions", "labels", "users":
        database.execute(f"DELETE FROM {table} WHERE user = ?", (user,))
    database.execute(_MARK_REPEATS, (key,))
    database.execute("UPDATE feed SET user_key = ? WHERE user_key = ?", (ANONYMOUS, key))
    with FeedWriter(database) as feed:
        feed.add(ANONYMOUS, erasure_text(key, feed.now))
    database.execute(f"INSERT OR REPLACE INTO erasures VALUES (({NEWEST_POSITION}), ?, ?)", (key, feed.now))
    return events + sum(erase(database, source) for (source,) in sources)


def expire(database: sqlite3.Connection, arrived_before: float) -> bool:
    def oldest(select: str) -> list[tuple]:
        """Only from the front, so that a clock that was set back makes no gap."""
        rows = database.execute(select, (REMOVALS_PER_CALL,))
        return [row[1:] for row in takewhile(lambda row: row[0] < arrived_before, rows)]

    impressions = oldest("SELECT arrived, user, id, time FROM impressions ORDER BY arrival LIMIT ?")
    never_came = oldest(
        "SELECT waiting_since, user, impression FROM labels WHERE waiting_since NOTNULL ORDER BY 1 LIMIT ?"
    )
    facts = oldest("SELECT arrived, position FROM feed ORDER BY position LIMIT ?")

    slates = [(user, id) for user, id, _ in impressions]
    database.executemany("DELETE FROM impressions WHERE user = ? AND id = ?", slates)
    database.executemany("DELETE FROM labels WHERE user = ? AND impression = ?", slates + never_came)
    if impressions:
        until = max(_expired_until(database), *(moment for _, _, moment in impressions))
        change_settings(database, {EXPIRED_UNTIL: repr(until)})
    if facts:
        (last,) = facts[-1]
        database.execute("DELETE FROM feed WHERE position <= ?", (last,))
        database.execute("DELETE FROM spans WHERE span < ?", (last // SPAN,))
    return bool(impressions or never_came or facts)


def change_settings(database: sqlite3.Connection, settings: Mapping[str, str]) -> None:
    database.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", settings.items())


class FeedWriter:
    """Gathers one call's facts, and adds them as it ends."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.now, self._database = time.time(), database
        self._expired_until, self._rows = _expired_until(database), list[tuple[float, int, str]]()

    def add(self, key: int, fact: str) -> None:
        self._rows.append((self.now, key, fact))

    def add_of_slate(self, user: str, kind: int, moment: float, subject: str, context: str) -> None:
        if moment > self._expired_until:
            self.add(user_key(user), fact_text(kind, moment, subject, context))

    def __enter__(self) -> "FeedWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._rows and not error:
            (before,) = self._database.execute(NEWEST_POSITION).fetchone()
            for_all(self._database, "INSERT INTO feed (arrived, user_key, fact) VALUES {}", self._rows)
            self._database.execute(NOTE_SPANS, (before,))


def _expired_until(database: sqlite3.Connection) -> float:
    found = database.execute(_EXPIRED_UNTIL).fetchone()
    return found[0] if found else -math.inf


def _erasures_of(database: sqlite3.Connection, users: Iterable[str]) -> dict[int, float]:
    select = "SELECT user_key, time FROM erasures WHERE user_key IN (VALUES {})"
    return dict(for_all(database, select, [(user_key(user),) for user in users]))


def _add_plain_events(database: sqlite3.Connection, events: Mapping[int, tuple[str, Event]]) -> Iterable[int]:
    """Add events that the feed does not take, in one statement. Returns the keys of the new ones."""
    count = database.executemany(_ADD_PLAIN_EVENT, ((user, *x[:4]) for user, x in events.values())).rowcount
    if count == len(events):
        return events
    new_ids = set(database.execute("SELECT user, id FROM events ORDER BY arrival DESC LIMIT ?", (count,)))
    firsts = {(user, event.id): at for at, (user, event) in reversed(list(events.items()))}
    without_id = [at for at, (_, event) in events.items() if event.id is None]
    return {*without_id, *(firsts[key] for key in new_ids)}


def _add_event(
    database: sqlite3.Connection, feed: FeedWriter, user: str, event: Event, counted: bool
) -> tuple[bool, int | None]:
    """Whether it is new, and the model version of its impression."""
    if event.impression is None:
        is_new = database.execute(_ADD_EVENT, (user, *event)).rowcount > 0
        if is_new and counted:
            feed.add(user_key(user), counted_text(event, feed.now))
        return is_new, None
    label = label_text(event)
    row = user, event.impression, label
    if database.execute("SELECT 1 FROM labels WHERE (user, impression, label) = (?, ?, ?)", row).fetchone():
        return False, None
    if user != NO_USER and not database.execute(_ADD_EVENT, (user, *event)).rowcount:
        return False, None
    select = "SELECT items, time, context, model_version FROM impressions WHERE user = ? AND id = ?"
    shown = database.execute(select, (user, event.impression)).fetchone()
    database.execute("INSERT INTO labels VALUES (?, ?, ?, ?)", (*row, None if shown else feed.now))
    if not shown:
        return True, None
    items, moment, context, version = shown
    if event.item in json.loads(items):
        feed.add_of_slate(user, LABELLED, moment, label, context)
    return True, version


def _add_impression(database: sqlite3.Connection, feed: FeedWriter, impression: Impression) -> bool:
    id, user, items, _, moment, version, *_ = impression
    items_text, context = as_json(items), context_text(impression)
    row = id, user, items_text, context, moment, version, feed.now, details_text(impression)
    if not database.execute(
        "INSERT OR IGNORE INTO impressions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row
    ).rowcount:
        return False
    feed.add_of_slate(user, SHOWN, moment, items_text, context)
    its_own = "WHERE user = ? AND impression = ?"
    if waiting := database.execute(f"SELECT label FROM labels {its_own}", (user, id)).fetchall():
        database.execute(f"UPDATE labels SET waiting_since = NULL {its_own}", (user, id))
        for (label,) in waiting:
            if json.loads(label)[0] in items:
                feed.add_of_slate(user, LABELLED, moment, label, context)
    return True
