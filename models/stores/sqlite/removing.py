"""Erasing users and expiring impressions in the SQLite store. Each function runs inside a transaction."""

import sqlite3
from itertools import takewhile

from ...feed import ANONYMOUS, EVENTS_QUOTA, REPEATED, SHOWS_QUOTA, user_key
from ..records import erasure_text
from ..store import EXPIRED_UNTIL, REMOVALS_PER_CALL, SPAN
from .feed import FeedWriter, expired_until
from .schema import NEWEST_POSITION, change_settings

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
        until = max(expired_until(database), *(moment for _, _, moment in impressions))
        change_settings(database, {EXPIRED_UNTIL: repr(until)})
    if facts:
        (last,) = facts[-1]
        database.execute("DELETE FROM feed WHERE position <= ?", (last,))
        database.execute("DELETE FROM spans WHERE span < ?", (last // SPAN,))
    return bool(impressions or never_came or facts)
