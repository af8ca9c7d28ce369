"""Moving histories between a log and a store."""

import csv
from collections import Counter
from typing import NamedTuple, TextIO

from ...models.logs.event_log import EventLog
from .store import MAX_EVENTS, Event, Store

_EVENTS_PER_CALL = 2_000


class Imported(NamedTuple):
    added: int
    present: int
    over_cap: int


def import_log(log: EventLog, store: Store) -> Imported:
    """Adds what the store lacks: an event that the log has three times and the store once is added twice."""
    actions, pending, added, over_cap = [None, *log.action_names], [], 0, 0
    for user, start, stop in zip(
        log.user_ids, log.offsets[:-1].tolist(), log.offsets[1:].tolist(), strict=True
    ):
        over_cap += (excess := max(0, stop - start - MAX_EVENTS))
        stored = Counter(event[:3] for event in store.history(user))
        columns = (column[start + excess : stop].tolist() for column in (log.items, log.actions, log.moments))
        for item, action, moment in zip(*columns, strict=True):
            event = Event(log.item_ids[item], actions[action], moment if log.timed else None)
            stored[event[:3]] -= 1
            if stored[event[:3]] < 0:
                pending.append((user, event))
        if len(pending) >= _EVENTS_PER_CALL:
            added, pending = added + store.append(pending), []
    added += store.append(pending)
    return Imported(added, len(log.items) - added - over_cap, over_cap)


def export_log(store: Store, file: TextIO) -> int:
    """Writes CSV that `jagrank train` reads with no flags. Returns the number of events."""
    users, writer, count = store.users(), csv.writer(file), 0
    writer.writerow(("user", "item", "action", "timestamp"))
    for user in users:
        for item, action, moment, *_ in store.history(user):
            writer.writerow((user, item, action, None if moment is None else repr(moment).removesuffix(".0")))
            count += 1
    return count
