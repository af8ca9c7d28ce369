"""Adding events and impressions to the SQLite store. Each function runs inside a transaction.

A call takes a few statements however many records it has. In each `{}`, `for_all` puts many rows.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...feed import NO_USER, is_erased, user_key
from ..records import LABELLED, SHOWN, as_json, context_text, counted_text, details_text, label_text
from ..store import MAX_EVENTS, Added, Event, Impression
from .feed import FeedWriter
from .file import for_all

_KNOWN_IDS = "SELECT user, id FROM (VALUES {}) CROSS JOIN events ON (user, id) = (column1, column2)"
_KNOWN_LABELS = """
SELECT user, impression, label FROM (VALUES {})
CROSS JOIN labels ON (user, impression, label) = (column1, column2, column3)"""
_IMPRESSIONS = """
SELECT user, id, items, time, context, model_version FROM (VALUES {})
CROSS JOIN impressions ON (user, id) = (column1, column2)"""
_LABELS_ON = """
SELECT user, impression, label FROM (VALUES {})
CROSS JOIN labels ON (user, impression) = (column1, column2)"""
_STOP_WAITING = "UPDATE labels SET waiting_since = NULL WHERE (user, impression) = (?, ?)"
# Random, so that a user who is erased and comes back never has an earlier revision again.
_REVISE = """
INSERT INTO users (user, revision) SELECT column1, random() | 1 FROM (VALUES {}) WHERE true
ON CONFLICT (user) DO UPDATE SET revision = excluded.revision"""
_TRIM = """
DELETE FROM events WHERE arrival IN (
    SELECT arrival FROM events WHERE user = ? ORDER BY time DESC, arrival DESC LIMIT -1 OFFSET ?
)"""


def add_events(
    database: sqlite3.Connection, events: Sequence[tuple[str, Event]], counted: bool, added: Added
) -> int:
    """With `counted`, the feed also takes the events that name no impression."""
    erasures = _erasures_of(database, {user for user, _ in events})
    kept = {at: one for at, one in enumerate(events) if not is_erased(erasures, one[0], one[1].timestamp)}
    labels = {at: label_text(event) for at, (_, event) in kept.items() if event.impression is not None}
    new = _without_repeats(database, kept, labels)
    _insert_events(database, [(user, event) for user, event in new.values() if _joins_history(user, event)])
    added |= dict.fromkeys(new)
    if counted or labels:
        added |= _add_facts(database, new, labels, counted)
    note_changes(database, {user for user, _ in new.values()} - {NO_USER})
    return len(added)


def add_impressions(database: sqlite3.Connection, impressions: Sequence[Impression], added: Added) -> int:
    erasures = _erasures_of(database, {one.user for one in impressions})
    keys = list({(one.user, one.id) for one in impressions})
    known = {(user, id) for user, id, *_ in for_all(database, _IMPRESSIONS, keys)}
    waiting = defaultdict[tuple[str, str], list[str]](list)  # labels that came before their impression
    for user, id, label in for_all(database, _LABELS_ON, [key for key in keys if key not in known]):
        waiting[user, id].append(label)

    rows = []
    with FeedWriter(database) as feed:
        for at, one in enumerate(impressions):
            user, moment, key = one.user, one.timestamp, (one.user, one.id)
            if key in known or is_erased(erasures, user, moment):
                continue
            known.add(key)
            added[at] = one.model_version
            items, context = as_json(one.items), context_text(one)
            rows.append(
                (one.id, user, items, context, moment, one.model_version, feed.now, details_text(one))
            )
            feed.add_of_slate(user, SHOWN, moment, items, context)
            for label in waiting.get(key, ()):
                if json.loads(label)[0] in one.items:
                    feed.add_of_slate(user, LABELLED, moment, label, context)
    columns = "id, user, items, context, time, model_version, arrived, details"
    for_all(database, f"INSERT INTO impressions ({columns}) VALUES {{}}", rows)
    database.executemany(_STOP_WAITING, known.intersection(waiting))
    return len(added)


def relabel(database: sqlite3.Connection, events: Sequence[tuple[str, Event]]) -> None:
    insert = (
        "INSERT OR IGNORE INTO labels SELECT user, id, ?, NULL FROM impressions WHERE (user, id) = (?, ?)"
    )
    database.executemany(insert, ((label_text(event), user, event.impression) for user, event in events))


def note_changes(database: sqlite3.Connection, users: Collection[str]) -> None:
    """Trim these users' histories and renew their revisions, after their data has changed."""
    over_the_limit = f"""
        SELECT column1 FROM (VALUES {{}})
        WHERE (SELECT 1 FROM events WHERE user = column1 LIMIT 1 OFFSET {MAX_EVENTS})"""
    rows = [(user,) for user in users]
    database.executemany(_TRIM, [(user, MAX_EVENTS) for (user,) in for_all(database, over_the_limit, rows)])
    for_all(database, _REVISE, rows)


def _erasures_of(database: sqlite3.Connection, users: Iterable[str]) -> dict[int, float]:
    select = "SELECT user_key, time FROM erasures WHERE user_key IN (VALUES {})"
    return dict(for_all(database, select, [(user_key(user),) for user in users]))


def _joins_history(user: str, event: Event) -> bool:
    """A label on an impression that names no user is kept only as a label."""
    return user != NO_USER or event.impression is None


def _without_repeats(
    database: sqlite3.Connection, events: Mapping[int, tuple[str, Event]], labels: Mapping[int, str]
) -> dict[int, tuple[str, Event]]:
    """Leave out each event whose id or label its user already has, in the store or earlier in the call."""
    id_keys = {
        at: (user, event.id)
        for at, (user, event) in events.items()
        if event.id is not None and _joins_history(user, event)
    }
    label_keys = {at: (events[at][0], events[at][1].impression, label) for at, label in labels.items()}
    known = set(for_all(database, _KNOWN_IDS, list(id_keys.values())))
    known.update(for_all(database, _KNOWN_LABELS, list(label_keys.values())))
    new = {}
    for at, (user, event) in events.items():
        id_key, label_key = id_keys.get(at), label_keys.get(at)
        if id_key not in known and label_key not in known:
            known.update(filter(None, (id_key, label_key)))
            new[at] = user, event
    return new


def _insert_events(database: sqlite3.Connection, events: Sequence[tuple[str, Event]]) -> None:
    # Binding a None is slow in Python's sqlite3, so plain events bind fewer columns.
    are_plain = all(event.impression is None and event.value is None for _, event in events)
    columns = ["item", "action", "time", "id", *(() if are_plain else ("impression", "value"))]
    rows = [(user, *event[: len(columns)]) for user, event in events]
    for_all(database, f"INSERT INTO events (user, {', '.join(columns)}) VALUES {{}}", rows)


def _add_facts(
    database: sqlite3.Connection,
    events: Mapping[int, tuple[str, Event]],
    labels: Mapping[int, str],
    counted: bool,
) -> Added:
    """Store the new events' labels and facts. Returns the model version of each label's impression."""
    named = list({(user, event.impression) for at, (user, event) in events.items() if at in labels})
    shown = {(user, id): rest for user, id, *rest in for_all(database, _IMPRESSIONS, named)}
    rows, versions = [], Added()
    with FeedWriter(database) as feed:
        for at, (user, event) in events.items():
            if at not in labels:
                if counted:
                    feed.add(user_key(user), counted_text(event, feed.now))
            elif impression := shown.get((user, event.impression)):
                items, moment, context, version = impression
                versions[at] = version
                rows.append((user, event.impression, labels[at], None))
                if event.item in json.loads(items):
                    feed.add_of_slate(user, LABELLED, moment, labels[at], context)
            else:
                rows.append((user, event.impression, labels[at], feed.now))  # it waits for its impression
    for_all(database, "INSERT INTO labels VALUES {}", rows)
    return versions
