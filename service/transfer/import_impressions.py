"""Adding an impression log to the store.

A log's slate ids need not be unique, since each day's file may number its slates anew. A slate whose id
another one has taken is stored under that id with a suffix, which follows from its time and items.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from ...models.feed import NO_USER
from ...models.logs.erased import slates_after
from ...models.logs.event_log import context_at
from ...models.logs.impression_log import SAME_SLATE_SECONDS, ImpressionLog
from ...models.stores.records import as_json
from ...models.stores.store import MAX_EVENTS, Event, Impression, Label, Store, StoredImpression
from .impression_table import DEFAULT_LABEL, StoredIds, label_stem

_SLATES_PER_CALL = 500
_ARRIVAL_SECONDS = 60  # an impression that is dated this close to its arrival was dated by the store
_TIME_ZONE_SECONDS = 15 * 3_600  # the most that a log's local time is off from the store's clock


@dataclass
class ImportedImpressions:
    added: int = 0
    present: int = 0
    labels: int = 0  # those that were new
    erased: int = 0  # slates dated before their user's erasure
    pushed_out: int = 0  # old events that the labels pushed out of a full history


class _Slate(NamedTuple):
    impression: Impression  # with the log's time, which may be in the future
    labels: list[Label]
    other_id: str  # for when another slate has its own


class _History(NamedTuple):
    """What a user's history held before the import."""

    length: int
    labels: dict[tuple[str, str, str], float]  # by impression, item and stem of the action, the newest time


def import_impressions(log: ImpressionLog, store: Store) -> ImportedImpressions:
    """Adds the slates and labels that the store lacks."""
    kept = slates_after(store.erasures(), log)
    importer, slates = _Importer(store, log.labels[0] if log.labels else DEFAULT_LABEL), _slates(kept, store)
    while batch := list(islice(slates, _SLATES_PER_CALL)):
        importer.add(batch)
    done = importer.done
    done.erased, done.present = len(log.users) - len(kept.users), len(kept.users) - done.added
    done.pushed_out = importer.pushed_out()
    return done


class _Importer:
    def __init__(self, store: Store, first_label: str) -> None:
        self._store, self._first_label, self.done = store, first_label, ImportedImpressions()
        self._histories, self._appended = dict[str, _History](), Counter[str]()

    def add(self, slates: list[_Slate]) -> None:
        keys = [(one.impression.user, id) for one in slates for id in {one.impression.id, one.other_id}]
        stored, now = self._store.find_impressions(keys), time.time()
        impressions, new_events, old_events = [], [], []
        for slate in slates:
            user, moment = slate.impression.user, slate.impression.timestamp
            id = _id_among(stored, slate, now)
            if not (found := stored.get((user, id))):
                impressions.append(impression := slate.impression._replace(id=id, timestamp=min(moment, now)))
                stored[user, id] = StoredImpression(impression, [], now)
            # An export may have given a label's action a name, or another one.
            is_set = {(item, self._stem(action)) for item, action, _ in found.labels} if found else set()
            for item, action, value in slate.labels:
                if (item, self._stem(action)) not in is_set:
                    event_id = None if value is None else _digest(as_json((id, item, action)), 12)
                    events = old_events if self._is_in_history(slate, id, item, action) else new_events
                    events.append((user, Event(item, action, min(moment, now), event_id, id, value)))

        self.done.added += self._store.add_impressions(impressions)
        self.done.labels += self._store.append(new_events)
        self._appended.update(user for user, _ in new_events if user != NO_USER)
        if old_events:
            self._store.relabel(old_events)

    def pushed_out(self) -> int:
        lengths = (self._histories[user].length + added for user, added in self._appended.items())
        return sum(max(0, length - MAX_EVENTS) for length in lengths)

    def _is_in_history(self, slate: _Slate, id: str, item: str, action: str | None) -> bool:
        """A label's event outlives its impression, so it is there if that has expired."""
        labels, stem = self._history(slate.impression.user).labels, self._stem(action)
        if (slate.other_id, item, stem) in labels:
            return True
        # An earlier one belongs to an earlier slate that had the same id.
        labelled_at = labels.get((id, item, stem))
        return labelled_at is not None and labelled_at >= slate.impression.timestamp - SAME_SLATE_SECONDS

    def _history(self, user: str) -> _History:
        if user not in self._histories:
            events = self._store.history(user)
            labels = {
                (event.impression, event.item, self._stem(event.action)): event.timestamp or 0.0
                for event in events
                if event.impression is not None
            }
            self._histories[user] = _History(len(events), labels)
        return self._histories[user]

    def _stem(self, action: str | None) -> str:
        return label_stem(action or self._first_label)


def _id_among(stored: dict[tuple[str, str], StoredImpression], slate: _Slate, now: float) -> str:
    """The id that it has in the store, or is to have."""
    own = slate.impression
    if (own.user, slate.other_id) in stored:
        return slate.other_id
    rival = stored.get((own.user, own.id))
    return own.id if rival is None or _is_same_slate(own, rival, now) else slate.other_id


def _is_same_slate(logged: Impression, stored: StoredImpression, now: float) -> bool:
    ours, theirs = set(logged.items), set(stored.impression.items)
    if not (ours <= theirs or theirs <= ours):
        return False
    gap = abs(logged.timestamp - stored.impression.timestamp)
    if stored.arrived - stored.impression.timestamp < _ARRIVAL_SECONDS:
        return gap <= _TIME_ZONE_SECONDS or logged.timestamp > now
    return gap <= SAME_SLATE_SECONDS


def _slates(log: ImpressionLog, store: Store) -> Iterator[_Slate]:
    """The log's slates in its own order, which is by time."""
    last, occurrences, stored_id = None, Counter[str](), StoredIds(store)
    for slate, moment in enumerate(map(float, log.moments)):
        user, rows = log.user_ids[log.users[slate]], slice(log.offsets[slate], log.offsets[slate + 1])
        items = [log.item_ids[item] for item in log.items[rows].tolist()]
        if log.slate_ids is None:
            # Labels and context are left out, so a log that has gained some is still the same slates.
            if moment != last:
                last, occurrences = moment, Counter[str]()
            occurrences[content := as_json((user, moment, items))] += 1
            id = other_id = _digest(f"{content}{occurrences[content]}", 12)
        else:
            id = stored_id(log.slate_ids[slate], user)
            other_id = f"{id[:50]}@{_digest(as_json((id, moment, sorted(items))), 6)}"
        context = context_at(log.context, slate)
        labels = []
        for row, name in (
            (row, log.labels[at]) for row, at in zip(*log.outcomes[rows].nonzero(), strict=True)
        ):
            labels.append(
                Label(items[row], name, float(log.amounts[name][rows][row]) if name in log.amounts else None)
            )
        yield _Slate(
            Impression(id, user, items, context, moment, None, log.search_at(slate), log.features_at(slate)),
            labels,
            other_id,
        )


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(), digest_size=size).hexdigest()
