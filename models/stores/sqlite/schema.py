"""The SQLite store's tables, and their upgrade from older formats."""

import sqlite3
import time
from collections.abc import Mapping

from ...errors import StoreError
from ..store import FORMAT, SPAN, require_format

NEWEST_POSITION = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'feed'"
# For the facts after a position. A fact's moment starts at its fourth character, and CAST reads no further.
NOTE_SPANS = f"""
INSERT INTO spans SELECT position / {SPAN}, max(CAST(substr(fact, 4, 32) AS REAL)) FROM feed
WHERE position > ? GROUP BY 1 ON CONFLICT (span) DO UPDATE SET newest = max(newest, excluded.newest)"""
NOTE_USERS = "INSERT OR IGNORE INTO users (user) SELECT DISTINCT user FROM events"

# Each step makes the next format, and a new file takes them all.
_STEPS = (
    """
    CREATE TABLE events (
        arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
    );
    CREATE INDEX histories ON events (user, time, arrival, item, action, id);
    CREATE UNIQUE INDEX ids ON events (user, id) WHERE id NOTNULL;
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)
    """,
    """
    ALTER TABLE events ADD COLUMN impression TEXT;
    DROP INDEX histories;
    CREATE INDEX histories ON events (user, time, arrival, item, action, id, impression);

    CREATE TABLE impressions (
        arrival INTEGER PRIMARY KEY, id TEXT NOT NULL, user TEXT NOT NULL, items TEXT NOT NULL,
        context TEXT NOT NULL, time REAL NOT NULL, model_version INTEGER, UNIQUE (user, id)
    );
    CREATE INDEX impression_times ON impressions (time);
    CREATE TABLE labels (
        user TEXT, impression TEXT, label TEXT, waiting_since REAL, PRIMARY KEY (user, impression, label)
    ) WITHOUT ROWID;
    CREATE INDEX waiting_labels ON labels (waiting_since) WHERE waiting_since NOTNULL;

    -- With AUTOINCREMENT, no position is used again after the feed has emptied.
    CREATE TABLE feed (
        position INTEGER PRIMARY KEY AUTOINCREMENT, arrived REAL NOT NULL, user_key INTEGER NOT NULL,
        fact TEXT NOT NULL
    );
    CREATE INDEX feed_users ON feed (user_key);
    CREATE TABLE erasures (
        position INTEGER PRIMARY KEY, user_key INTEGER NOT NULL UNIQUE, time REAL NOT NULL
    );
    CREATE INDEX erasure_times ON erasures (time);

    CREATE TABLE items (revision INTEGER PRIMARY KEY, item TEXT NOT NULL UNIQUE, record TEXT, learned TEXT);

    CREATE TABLE checkpoints (
        serial INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token TEXT NOT NULL, position INTEGER NOT NULL,
        chunks INTEGER NOT NULL, feed_position INTEGER NOT NULL
    );
    CREATE TABLE drafts (token TEXT PRIMARY KEY, touched REAL NOT NULL);
    CREATE TABLE chunks (token TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (token, number))
    """,
    """
    -- Older formats did not record an impression's arrival, so its retention counts from the upgrade.
    ALTER TABLE impressions ADD COLUMN arrived REAL NOT NULL DEFAULT {now};
    CREATE INDEX plain_events ON events (impression) WHERE impression ISNULL;
    CREATE TABLE spans (span INTEGER PRIMARY KEY, newest REAL NOT NULL);
    CREATE INDEX span_times ON spans (newest)
    """,
    """
    ALTER TABLE events ADD COLUMN value REAL;
    ALTER TABLE impressions ADD COLUMN details TEXT;
    DROP INDEX histories;
    CREATE INDEX histories ON events (user, time, arrival, item, action, id, impression, value);
    CREATE INDEX recent_shows ON impressions (user, time);
    CREATE TABLE users (user TEXT PRIMARY KEY, attributes TEXT, revision INTEGER DEFAULT 1) WITHOUT ROWID;
    CREATE TABLE merges (target TEXT, source TEXT, PRIMARY KEY (target, source)) WITHOUT ROWID;
    CREATE INDEX merge_sources ON merges (source)
    """,
)


def change_settings(database: sqlite3.Connection, settings: Mapping[str, str]) -> None:
    database.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", settings.items())


def format_of(database: sqlite3.Connection) -> int:
    """0 for an empty file."""
    state = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    stored, tables = database.execute(state).fetchone()
    if stored:
        require_format(stored)
    elif tables:
        raise StoreError("it is another program's database")
    return stored


def upgrade(database: sqlite3.Connection) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        for step in _STEPS[format_of(database) :]:  # asked again, as another process may have come first
            for statement in step.format(now=time.time()).split(";"):  # executescript would commit
                database.execute(statement)
        database.execute(NOTE_SPANS, (0,))
        database.execute(NOTE_USERS)
        database.execute(f"PRAGMA user_version = {FORMAT}")
