"""Adding an event log to the stored histories."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...models.logs.erased import events_after
from ...models.logs.event_log import EventLog
from ...models.stores.store import MAX_EVENTS, Event, Store

_EVENTS_PER_CALL = 2_000


@dataclass
class ImportedEvents:
    added: int = 0
    present: int = 0
    erased: int = 0  # those dated before their user's erasure
    over_cap: int = 0  # those too old to be among their user's newest
    pushed_out: int = 0  # stored ones that gave way to newer ones


def import_log(log: EventLog, store: Store) -> ImportedEvents:
    """Adds what the store lacks: an event that the log has three times and the store once is added twice."""
    kept = events_after(store.erasures(), log)
    done, pending = ImportedEvents(erased=len(log.items) - len(kept.items)), list[tuple[str, Event]]()
    for user, logged, too_old in _histories(kept):
        stored = store.history(user)
        new = _missing(logged, stored)
        fitting = _among_newest(new, stored)
        done.present += len(logged) - len(new)
        done.over_cap += too_old + len(new) - len(fitting)
        done.pushed_out += max(0, len(stored) + len(fitting) - MAX_EVENTS)
        pending += [(user, event) for event in fitting]
        if len(pending) >= _EVENTS_PER_CALL:
            done.added += store.append(pending)
            pending = []
    done.added += store.append(pending)
    return done


def _histories(log: EventLog) -> Iterator[tuple[str, list[Event], int]]:
    """Each user, their newest events, and how many older ones there are."""
    actions = [None, *log.action_names]
    moments = log.moments if log.undated is None else np.where(log.undated, np.array(None), log.moments)
    for user, start, stop in zip(
        log.user_ids, log.offsets[:-1].tolist(), log.offsets[1:].tolist(), strict=True
    ):
        first = max(start, stop - MAX_EVENTS)
        columns = (column[first:stop].tolist() for column in (log.items, log.actions, moments))
        events = [
            Event(log.item_ids[item], actions[action], moment if log.timed else None)
            for item, action, moment in zip(*columns, strict=True)
        ]
        yield user, events, first - start


def _missing(logged: list[Event], stored: list[Event]) -> list[Event]:
    unmatched, missing = Counter(Event(one.item, one.action, one.timestamp) for one in stored), []
    for event in logged:
        unmatched[event] -= 1
        if unmatched[event] < 0:
            missing.append(event)
    return missing


def _among_newest(new: list[Event], stored: list[Event]) -> list[Event]:
    """The new events that the limit leaves room for. Both lists are oldest first."""
    if (excess := len(stored) + len(new) - MAX_EVENTS) <= 0:
        return new

    def age(event: Event, is_new: bool) -> tuple[float, bool]:
        # In a tie the stored event stays, or each import would swap the two. With no times, the new one does.
        return (-math.inf, is_new) if event.timestamp is None else (event.timestamp, not is_new)

    entries = [(age(event, False), False) for event in stored] + [(age(event, True), True) for event in new]
    return new[sum(is_new for _, is_new in sorted(entries)[:excess]) :]
