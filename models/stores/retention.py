"""How long a store keeps impressions, counted from their arrival. The store itself holds that setting."""

import math
import time

from ..errors import InputError
from .store import KEEP_SECONDS, Store

_DAY, _MOST_DAYS = 86_400, 100_000


def parse_retention(text: str) -> float:
    """Seconds, from a number of days or `forever`."""
    if text == "forever":
        return math.inf
    try:
        days = float(text)
    except ValueError:
        days = math.nan
    if not 0 < days <= _MOST_DAYS:
        raise InputError(
            f"--keep-impressions takes `forever`, or a number of days above 0 and up to {_MOST_DAYS:,}"
        )
    return days * _DAY


def retention_of(store: Store) -> float:
    return float(store.settings().get(KEEP_SECONDS, math.inf))


def set_retention(store: Store, seconds: float) -> str | None:
    """Returns a sentence on what changes, if anything does."""
    before = retention_of(store)
    expiring = store.count_arrived_before(time.time() - seconds) if seconds < before else None
    store.change_settings({KEEP_SECONDS: repr(seconds)})
    if seconds == before:
        return None
    change = f"The store now keeps impressions {_spelled(seconds)}, and not {_spelled(before)}."
    if expiring is None:
        return change
    return f"{change} {expiring:,} impressions arrived earlier than that, and go with their labels."


def expire_some(store: Store) -> bool:
    """Returns whether any went, so that there may be more."""
    seconds = retention_of(store)
    return seconds < math.inf and store.expire(time.time() - seconds)


def _spelled(seconds: float) -> str:
    return "forever" if seconds == math.inf else f"for {seconds / _DAY:g} days from their arrival"
