"""Moving histories and impressions between a log and a store."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from ...models.logs.event_log import EventLog
from ...models.logs.impression_log import MAX_CONTEXT_COLUMNS, MAX_LABELS, ImpressionLog
from .impression_table import DEFAULT_LABEL, ImpressionTable, StoredIds, label_stem
from .records import as_json
from .store import MAX_EVENTS, Event, Impression, Store

_EVENTS_PER_CALL = 2_000
_SLATES_PER_CALL = 500
_EVENT_COLUMNS = {"user": "VARCHAR", "item": "VARCHAR", "action": "VARCHAR", "timestamp": "DOUBLE"}

_Slate = tuple[Impression, list[Event]]  # with its labels


class Imported(NamedTuple):
    added: int
    present: int
    over_cap: int


class ImportedImpressions(NamedTuple):
    added: int
    present: int
    too_old: int
    events: int  # the labels that were new, those of slates that were too old included


class ExportedImpressions(NamedTuple):
    slates: int
    rows: int
    labels: list[str]  # the columns to train on
    context: list[str]
    left_out: list[str]  # written, but training would refuse them: labels with one value, and any too many
    renamed: list[tuple[str, str]]  # a label or a context key, and its column

    @property
    def flags(self) -> list[str]:
        """For `jagrank train`. Roles are spelled out, as a context key may look like a user or a time."""
        columns = {
            "--user-col": "user_id",
            "--item-col": "item_id",
            "--time-col": "timestamp",
            "--slate-col": "impression_id",
            "--position-col": "position",
            "--label": ",".join(self.labels),
            "--context": ",".join(self.context),
        }
        return [word for pair in columns.items() if pair[1] for word in pair]


def import_log(log: EventLog, store: Store) -> Imported:
    """Adds what the store lacks: an event that the log has three times and the store once is added twice."""
    actions, pending, added, over_cap = [None, *log.action_names], [], 0, 0
    moments = log.moments if log.undated is None else np.where(log.undated, np.array(None), log.moments)
    for user, start, stop in zip(
        log.user_ids, log.offsets[:-1].tolist(), log.offsets[1:].tolist(), strict=True
    ):
        over_cap += (excess := max(0, stop - start - MAX_EVENTS))
        stored = Counter(event[:3] for event in store.history(user))
        columns = (column[start + excess : stop].tolist() for column in (log.items, log.actions, moments))
        for item, action, moment in zip(*columns, strict=True):
            event = Event(log.item_ids[item], actions[action], moment if log.timed else None)
            stored[event[:3]] -= 1
            if stored[event[:3]] < 0:
                pending.append((user, event))
        if len(pending) >= _EVENTS_PER_CALL:
            added, pending = added + store.append(pending), []
    added += store.append(pending)
    return Imported(added, len(log.items) - added - over_cap, over_cap)


def export_log(store: Store, out: Path | TextIO) -> int:
    """Writes a log that `jagrank train` reads with no flags. Returns the number of events."""
    from ...models.logs.writer import write_log  # loads DuckDB

    rows = ((user, *event[:3]) for user in store.users() for event in store.history(user))
    return write_log(rows, _EVENT_COLUMNS, out)


def import_impressions(log: ImpressionLog, store: Store, keep_seconds: float) -> ImportedImpressions:
    """Adds the slates and labels that the store lacks. Of a slate too old to keep, only labels are added."""
    now, stored = time.time(), store.newest_impression()
    moments = np.minimum(log.moments, now)
    horizon = moments.max(initial=-np.inf if stored is None else stored) - keep_seconds
    too_old, slates = int((moments < horizon).sum()), _slates(log, StoredIds(store), now)
    first = log.labels[0] if log.labels else DEFAULT_LABEL
    added, events = 0, _import_old_labels(islice(slates, too_old), store, first)

    @cache
    def respelled() -> set[tuple[str, ...]]:
        """The store knows a repeated label, unless an export gave its action a name, or another one."""
        return {
            _label_key(impression.user, impression.id, item, action or first)
            for impression, labels in store.impressions()
            for item, action in labels
            if action not in log.labels
        }

    while batch := list(islice(slates, _SLATES_PER_CALL)):
        added += (new := store.add_impressions([impression for impression, _ in batch], keep_seconds))
        known = respelled() if new < len(batch) else set()
        labels = [
            (impression.user, event)
            for impression, its_events in batch
            for event in its_events
            if _label_key(impression.user, impression.id, event.item, event.action or "") not in known
        ]
        events += store.append(labels)
    return ImportedImpressions(added, len(moments) - added - too_old, too_old, events)


def export_impressions(
    store: Store,
    out: Path | TextIO,
    labels: Sequence[str] = (),
    context: Sequence[str] = (),
) -> ExportedImpressions:
    """The given labels and keys come first."""
    from ...models.logs.writer import write_log  # loads DuckDB

    with closing(ImpressionTable()) as table:
        table.fill(store.impressions(), labels, context)
        write_log(table.cells(), table.types(), out)
    varied = [column for action, column in table.labels.items() if 0 < table.set_rows[action] < table.rows]
    usable = varied[:MAX_LABELS], list(table.context.values())[:MAX_CONTEXT_COLUMNS]
    columns = [*table.labels.items(), *table.context.items()]
    left_out = [column for _, column in columns if column not in usable[0] + usable[1]]
    renamed = [(name, column) for name, column in columns if name != column]
    return ExportedImpressions(table.slates, table.rows, *usable, left_out, renamed)


def _slates(log: ImpressionLog, stored_id: StoredIds, now: float) -> Iterator[_Slate]:
    """In the log's order, which is by time."""
    last, occurrences = None, Counter[str]()
    for slate, moment in enumerate(map(float, log.moments)):
        user, rows = log.user_ids[log.users[slate]], slice(log.offsets[slate], log.offsets[slate + 1])
        items = [log.item_ids[item] for item in log.items[rows].tolist()]
        if log.slate_ids is None:
            # Labels and context are left out, so a log that has gained some is still the same slates.
            if moment != last:
                last, occurrences = moment, Counter[str]()
            occurrences[content := as_json((user, moment, items))] += 1
            id = blake2b(f"{content}{occurrences[content]}".encode(), digest_size=12).hexdigest()
        else:
            id = stored_id(log.slate_ids[slate], user)
        context = {
            key: values[codes[slate]] for key, (values, codes) in log.context.items() if codes[slate] >= 0
        }
        events = [
            Event(items[row], log.labels[label], moment, None, id)
            for row, label in zip(*log.outcomes[rows].nonzero(), strict=True)
        ]
        yield Impression(id, user, items, context, min(moment, now), None), events


def _import_old_labels(slates: Iterable[_Slate], store: Store, first: str) -> int:
    """The store forgets labels that have no impression, so only the history can tell of their repeats."""
    by_user: defaultdict[str, list[Event]] = defaultdict(list)
    for impression, events in slates:
        if events:
            by_user[impression.user] += events

    def key(user: str, event: Event) -> tuple[str, ...]:
        return _label_key(user, event.impression or "", event.item, event.action or first)

    added, pending = 0, []
    for user, events in by_user.items():
        known = {key(user, event) for event in store.history(user)}
        pending += [(user, event) for event in events if key(user, event) not in known]
        if len(pending) >= _EVENTS_PER_CALL:
            added, pending = added + store.append(pending), []
    return added + store.append(pending)


def _label_key(user: str, impression: str, item: str, action: str) -> tuple[str, ...]:
    return user, impression, item, label_stem(action)
