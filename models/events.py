"""What a log and a request must agree on: how ids, actions and times are written, and what is kept."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import SupportsFloat

MAX_ID_BYTES = 256
MAX_ACTIONS = 64  # rarer ones count as not given
MAX_SEARCH_BYTES = 1_000
MAX_FEATURES = 256  # that a caller gives for each candidate
MAX_AMOUNT = 1e9
NO_ACTION = 0
NO_TIME = -(2**62)
MILLISECONDS_FROM = 1e11


def action_name(action: str | SupportsFloat) -> str:
    """One spelling for each action: numbers compare by value, so 5, "5.0" and "5" are all "5"."""
    try:
        number = float(action)
    except (ValueError, OverflowError):
        return str(action).strip()
    return repr(number + 0.0).removesuffix(".0") if math.isfinite(number) else str(action).strip()


def spell_action(cell: str) -> str:
    """`action_name` for a log, in which 4,5 may be 4.5."""
    return action_name(re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell))


def action_key(spelling: str) -> str:
    """A key that "Cart" and "cart." share, since they are one action."""
    return unicodedata.normalize("NFKC", spell_action(spelling)).casefold().rstrip(".")


def known_action(spelling: str, actions: tuple[str, ...]) -> str | None:
    """Which of a version's actions a caller means. As in a log, "Cart" is "cart" and "5.0" is "5"."""
    if spelling in actions:
        return spelling
    if (name := action_name(spelling)) in actions:
        return name
    return _by_key(actions).get(action_key(name)) if len(name) <= MAX_ID_BYTES else None


@lru_cache(16)
def _by_key(actions: tuple[str, ...]) -> dict[str, str]:
    return {action_key(action): action for action in reversed(actions)}


def events_to_drop(length: int, max_history: int) -> int:
    """The oldest events go a block at a time, so most appends leave every kept event where it was."""
    block = max(1, max_history // 8)
    return max(0, -(-(length - max_history) // block) * block)


def context_value(value: str | float | bool) -> str:
    """One spelling for each context value: True and "TRUE" are "true", and 5 and "5.0" are "5"."""
    word = str(value).strip().lower()
    return word if word in ("true", "false") else unicodedata.normalize("NFC", action_name(value))
