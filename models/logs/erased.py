"""Leaving out of a log what is dated before its users' erasures. A part with no time is left out too."""

import numpy as np

from ..feed import Erasures, user_key
from .event_log import EventLog
from .impression_log import ImpressionLog


def events_after(erasures: Erasures, log: EventLog) -> EventLog:
    sizes = np.diff(log.offsets)
    dated = np.where(log.timed if log.undated is None else ~log.undated, log.moments, -np.inf)
    return log.only(~(dated <= _erased_at(erasures, log.user_ids).repeat(sizes)))


def slates_after(erasures: Erasures, log: ImpressionLog) -> ImpressionLog:
    return log.only(~(log.moments <= _erased_at(erasures, log.user_ids)[log.users]))


def log_after(erasures: Erasures, log: EventLog | ImpressionLog) -> EventLog | ImpressionLog:
    return events_after(erasures, log) if isinstance(log, EventLog) else slates_after(erasures, log)


def _erased_at(erasures: Erasures, users: list[str]) -> np.ndarray:
    """NaN for a user who was never erased, since no moment compares as earlier than that."""
    if not erasures:
        return np.full(len(users), np.nan)
    return np.array([erasures.get(user_key(user), np.nan) for user in users], np.float64)
