"""What an action means to a version: wanted, a dislike, or neither."""

import numpy as np

from ..catalogue.vocabulary import UNKNOWN
from ..events import MAX_ACTIONS, NO_ACTION, action_name, known_action
from ..networks.settings import Settings
from ..signs import ratings_among, says_dislike


def action_number(settings: Settings, spelling: str | None) -> int:
    """From 1; NO_ACTION for a plain event; or UNKNOWN for one that the version must ignore."""
    actions = settings.actions
    if not spelling or spelling.isspace():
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
    """For each action's number, whether it is a dislike. The last entry stands for UNKNOWN."""
    return np.array([False, *(name in settings.dislikes for name in settings.actions), False])


def is_wanted(settings: Settings, spelling: str | None) -> bool:
    """Whether an event is of a kind that the version ranks by."""
    number = action_number(settings, spelling)
    if number in (NO_ACTION, UNKNOWN):
        return number == NO_ACTION
    name = settings.actions[number - 1]
    return name in settings.predicted and name not in settings.dislikes
