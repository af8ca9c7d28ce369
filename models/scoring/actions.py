"""Which of a version's actions a caller means. As in a log, "Cart" is "cart" and "5.0" is "5"."""

from functools import lru_cache

import numpy as np

from ..catalogue.vocabulary import UNKNOWN
from ..events import MAX_ACTIONS, MAX_ID_BYTES, NO_ACTION, action_key, action_name
from ..networks.settings import Settings
from ..signs import ratings_among, says_dislike


def known_action(spelling: str, actions: tuple[str, ...]) -> str | None:
    if (name := action_name(spelling)) in actions:
        return name
    return _by_key(actions).get(action_key(name)) if len(name) <= MAX_ID_BYTES else None


def action_number(settings: Settings, spelling: str | None) -> int:
    """From 1; NO_ACTION for a plain event; or UNKNOWN for one that the version must ignore."""
    actions = settings.actions
    if not spelling:
        return NO_ACTION
    if name := known_action(spelling, actions):
        return 1 + actions.index(name)
    # A log with no wanted action, or with too many, taught the version to take events as they come.
    tells_actions_apart = len(settings.dislikes) < len(actions) < MAX_ACTIONS
    if tells_actions_apart or says_dislike(spelling):
        return UNKNOWN
    low, own = ratings_among(settings.dislikes), ratings_among([action_name(spelling)])
    return UNKNOWN if low and own and min(own.values()) < max(low.values()) else NO_ACTION


def dislike_mask(settings: Settings) -> np.ndarray:
    """By an action's number, whether it is a dislike. The last entry stands for UNKNOWN."""
    return np.array([False, *(name in settings.dislikes for name in settings.actions), False])


def is_wanted(settings: Settings, spelling: str | None) -> bool:
    """Whether an event is of a kind that the version ranks by."""
    number = action_number(settings, spelling)
    if number in (NO_ACTION, UNKNOWN):
        return number == NO_ACTION
    name = settings.actions[number - 1]
    return name in settings.predicted and name not in settings.dislikes


@lru_cache(16)
def _by_key(actions: tuple[str, ...]) -> dict[str, str]:
    return {action_key(action): action for action in reversed(actions)}
