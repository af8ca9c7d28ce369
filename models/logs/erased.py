"""Leaving out of a log what is dated before its users' erasures. A part with no time is left out too."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ..feed import Erasures, user_key
from .event_log import EventLog, context_of
from .impression_log import ImpressionLog, only_used


def events_after(erasures: Erasures, log: EventLog) -> EventLog:
    sizes = np.diff(log.offsets)
    dated = np.where(log.timed if log.undated is None else ~log.undated, log.moments, -np.inf)
    kept = ~(dated <= _erased_at(erasures, log.user_ids).repeat(sizes))
    if kept.all():
        return log
    sizes = np.add.reduceat(kept, log.offsets[:-1], dtype=np.int64)
    item_ids, items = only_used(log.item_ids, log.items[kept])
    return replace(
        log,
        user_ids=list(compress(log.user_ids, sizes)),
        item_ids=item_ids,
        offsets=np.append(0, sizes[sizes > 0].cumsum()),
        items=items,
        actions=log.actions[kept],
        moments=log.moments[kept],
        undated=None if log.undated is None else log.undated[kept],
        context=context_of(log.context, kept),
    )


def slates_after(erasures: Erasures, log: ImpressionLog) -> ImpressionLog:
    kept = ~(log.moments <= _erased_at(erasures, log.user_ids)[log.users])
    if kept.all():
        return log
    sizes = np.diff(log.offsets)
    rows = kept.repeat(sizes)
    user_ids, users = only_used(log.user_ids, log.users[kept])
    item_ids, items = only_used(log.item_ids, log.items[rows])
    return replace(
        log,
        user_ids=user_ids,
        item_ids=item_ids,
        slate_ids=None if log.slate_ids is None else list(compress(log.slate_ids, kept)),
        users=users,
        moments=log.moments[kept],
        context=context_of(log.context, kept),
        offsets=np.append(0, sizes[kept].cumsum()),
        items=items,
        positions=None if log.positions is None else log.positions[rows],
        outcomes=log.outcomes[rows],
    )


def log_after(erasures: Erasures, log: EventLog | ImpressionLog) -> EventLog | ImpressionLog:
    return events_after(erasures, log) if isinstance(log, EventLog) else slates_after(erasures, log)


def _erased_at(erasures: Erasures, users: list[str]) -> np.ndarray:
    """NaN for a user who was never erased, since no moment compares as earlier than that."""
    if not erasures:
        return np.full(len(users), np.nan)
    return np.array([erasures.get(user_key(user), np.nan) for user in users], np.float64)
