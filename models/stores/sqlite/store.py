"""The calls of a store, as SQL."""

import json
import math
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import StoreError
from ...requests.items import Edits
from ..records import labels_on, read_all, read_events, read_impression
from ..store import (
    IMPRESSIONS_PER_PAGE,
    MAX_EVENTS,
    Added,
    Event,
    Feed,
    Impression,
    ItemPage,
    Label,
    Size,
    SplitHistory,
    StoredImpression,
)
from . import adding, removing
from .checkpoints import SqliteCheckpoints
from .feed import feed_after
from .file import Connection, files_of, for_all
from .items import edit_items, read_items
from .rewrite import rewrite_if_due
from .schema import change_settings
from .servers import Servers
from .users import attributes_of, delete_event, describe, merge

_NEWEST_FIRST = "FROM events WHERE user = ?1 ORDER BY time DESC, arrival DESC"
_NEWEST_EVENTS = f"SELECT item, action, time, id, impression, value {_NEWEST_FIRST} LIMIT ?2"
_NEWEST_BRIEFLY = f"SELECT item, action, time, arrival {_NEWEST_FIRST} LIMIT ?2"
# Three ranges of the index. With OR or OFFSET, SQLite takes twice as long over each row.
_OLDER_ITEMS = " UNION ALL ".join(
    f"SELECT CAST(group_concat(item, x'ff') AS BLOB) FROM events WHERE user = ?1 AND {earlier}"
    for earlier in ("time < ?2", "time IS ?2 AND arrival < ?3", "time IS NULL AND ?2 NOTNULL")
)
_OLDEST_TIME = "SELECT time FROM events WHERE user = ? ORDER BY time LIMIT 1"
_LABELS = "(SELECT group_concat(label, char(10)) FROM labels WHERE user = page.user AND impression = page.id)"
# Two searches, since (time, arrival) > (?, ?) would pass over all the earlier ties for each page.
_PAGE = f"""
SELECT *, {_LABELS} FROM (
    SELECT * FROM impressions WHERE time = :time AND arrival > :arrival
    UNION ALL SELECT * FROM impressions WHERE time > :time
    ORDER BY time, arrival LIMIT :limit
) AS page ORDER BY time, arrival"""
_FIND = f"""
SELECT page.*, {_LABELS}
FROM (VALUES {{}}) CROSS JOIN impressions AS page ON (user, id) = (column1, column2)"""


class SqliteStore:
    is_local = True

    def __init__(self, path: Path) -> None:
        self.path, self.servers, self._marking = path, Servers(path), threading.Lock()
        # Rankings have a connection to themselves, so they wait neither for the disk nor for a long read.
        self._writer, self._reader, self._bulk_reader = Connection(path), Connection(path), Connection(path)
        self._revisions = Connection(path)  # which never waits for a history to be read
        self._checkpoints = SqliteCheckpoints(self._writer, self._bulk_reader)

    def append(
        self,
        events: Sequence[tuple[str, Event]],
        counted: bool = False,
        edits: Edits = (),
        added: Added | None = None,
    ) -> int:
        with self._writer.writing() as database:
            if edits:
                edit_items(database, edits)
            return adding.add_events(database, events, counted, {} if added is None else added)

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        with self._reader.reading() as database:
            return read_events(database.execute(_NEWEST_EVENTS, (user, newest)))[::-1]

    def split_history(self, user: str, newest: int) -> SplitHistory:
        with self._reader.reading() as database:
            database.execute("BEGIN")  # so that all reads see the same events
            events = database.execute(_NEWEST_BRIEFLY, (user, newest)).fetchall()[::-1]
            if len(events) < newest:
                return SplitHistory(b"", None, events)
            parts = database.execute(_OLDER_ITEMS, (user, *events[0][2:])).fetchall()
            (oldest_time,) = database.execute(_OLDEST_TIME, (user,)).fetchone()
        return SplitHistory(b"".join(part + b"\xff" for (part,) in parts if part), oldest_time, events)

    def revision(self, user: str) -> int | None:
        if not self._revisions.is_open and self._unmade():  # every stored user's ranking comes here
            return 0
        with self._revisions.reading() as database:
            found = database.execute("SELECT revision FROM users WHERE user = ?", (user,)).fetchone()
        return found[0] if found else 0

    def delete_event(self, user: str, id: str) -> int:
        with self._writer.writing() as database:
            return delete_event(database, user, id)

    def merge(self, source: str, target: str) -> int:
        with self._writer.writing() as database:
            return merge(database, source, target)

    def describe_users(self, users: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        with self._writer.writing() as database:
            describe(database, users)

    def attributes(self, user: str) -> dict[str, Any]:
        with self._reader.reading() as database:
            return attributes_of(database, user)

    def described_users(self) -> dict[str, dict[str, Any]]:
        found = self._select("SELECT user, attributes FROM users WHERE attributes != '{}'")
        return {user: json.loads(text) for user, text in found}

    def shown_since(self, user: str, moment: float) -> list[str]:
        with self._reader.reading() as database:
            pages = database.execute(
                "SELECT items FROM impressions WHERE user = ? AND time >= ?", (user, moment)
            )
            return list(chain.from_iterable(read_all(items for (items,) in pages)))

    def has_plain_events(self) -> bool:
        return bool(self._select("SELECT 1 FROM events WHERE impression ISNULL LIMIT 1"))

    def edit_items(self, edits: Edits) -> int:
        with self._writer.writing() as database:
            return edit_items(database, edits)

    def items(self, after: int, limit: int) -> ItemPage:
        if self._unmade():
            return ItemPage({}, after, 0)
        with self._bulk_reader.reading() as database:
            return read_items(database, after, limit)

    def add_impressions(self, impressions: Sequence[Impression], added: Added | None = None) -> int:
        with self._writer.writing() as database:
            return adding.add_impressions(database, impressions, {} if added is None else added)

    def find_impressions(self, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], StoredImpression]:
        with self._bulk_reader.reading() as database:
            found = [_stored_impression(*row) for row in for_all(database, _FIND, keys)]
        return {(one.impression.user, one.impression.id): one for one in found}

    def relabel(self, events: Sequence[tuple[str, Event]]) -> None:
        with self._writer.writing() as database:
            adding.relabel(database, events)

    def count_arrived_before(self, moment: float) -> int:
        found = self._select("SELECT count(*) FROM impressions WHERE arrived < ?", moment)
        return found[0][0] if found else 0

    def expire(self, arrived_before: float) -> bool:
        with self._writer.writing() as database:
            return removing.expire(database, arrived_before)

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        self._require_file()
        return self._read_impressions()

    def newest_impression(self) -> float | None:
        newest = self._select("SELECT time FROM impressions ORDER BY time DESC LIMIT 1")
        return newest[0][0] if newest else None

    def feed(self, after: int, limit: int) -> Feed:
        if self._unmade():
            return Feed([], after, 0)
        return feed_after(self._bulk_reader, after, limit)

    def spans_since(self, moment: float) -> list[int]:
        return sorted(span for (span,) in self._select("SELECT span FROM spans WHERE newest >= ?", moment))

    def erase(self, user: str) -> int:
        with self._writer.writing() as database:
            events = removing.erase(database, user)
        self._writer.empty_journal()
        return events

    def finish_erasures(self) -> None:
        if not self._unmade():
            rewrite_if_due(self._writer, self._checkpoints)

    def erasures(self, since: float = -math.inf) -> dict[int, float]:
        return dict(self._select("SELECT user_key, time FROM erasures WHERE time >= ? ORDER BY time", since))

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        self._checkpoints.save(name, position, data)

    def saved_counts(self, name: str) -> tuple[int, bytes] | None:
        return None if self._unmade() else self._checkpoints.load(name)

    def users(self) -> Iterator[str]:
        self._require_file()
        with self._reader.reading() as database:
            return iter(
                [user for (user,) in database.execute("SELECT DISTINCT user FROM events ORDER BY user")]
            )

    def settings(self) -> dict[str, str]:
        return dict(self._select("SELECT name, value FROM settings"))

    def change_settings(self, settings: Mapping[str, str]) -> None:
        with self._writer.writing() as database:
            change_settings(database, settings)

    def size(self) -> Size:
        used, path = 0, self.path.resolve()
        for file in files_of(path):
            with suppress(OSError):
                used += file.stat().st_size
        try:
            return Size(used, shutil.disk_usage(path.parent).free)
        except OSError as error:
            raise StoreError(f"cannot use the store {path.name}: {error.strerror}") from error

    def mark_served(self, notes: Sequence[str]) -> None:
        with self._marking, suppress(OSError):  # a folder that cannot be written holds no store to protect
            self.servers.join(notes)

    def served(self) -> set[str]:
        return self.servers.notes()

    def close(self) -> None:
        with self._marking:
            self.servers.leave()
        for connection in self._revisions, self._bulk_reader, self._reader, self._writer:
            connection.close()

    def _select(self, statement: str, *values: object) -> list[Any]:
        if self._unmade():
            return []
        with self._bulk_reader.reading() as database:
            return database.execute(statement, values).fetchall()

    def _unmade(self) -> bool:
        """A server that stores nothing leaves no file. A missing folder is an outage, not an empty store."""
        return not self.path.exists() and self.path.parent.is_dir()

    def _require_file(self) -> None:
        if not self.path.exists():
            raise StoreError(f"there is no store at {self.path}")

    def _read_impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        cursor = {"time": -math.inf, "arrival": 0, "limit": IMPRESSIONS_PER_PAGE}
        while True:
            with self._bulk_reader.reading() as database:
                page = database.execute(_PAGE, cursor).fetchall()
            if not page:
                return
            for row in page:
                impression, labels, _ = _stored_impression(*row)
                yield impression, labels
                cursor.update(time=impression.timestamp, arrival=row[0])


def _stored_impression(
    arrival: int,
    id: str,
    user: str,
    items: str,
    context: str,
    moment: float,
    version: int | None,
    arrived: float,
    details: str | None,
    labels: str | None,
) -> StoredImpression:
    impression = read_impression(id, user, items, context, moment, version, details)
    return StoredImpression(impression, labels_on(impression, (labels or "").splitlines()), arrived)
