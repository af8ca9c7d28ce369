"""Erasing a user's own counts, moving them to another user, and taking one label back.

Each takes the user's newest rows out of the rings, and counts again those that stay. What the user added to
the shared tallies is not touched, since nothing there leads back to them.
"""

import numpy as np

from ....kernels.jit import cached_jit
from ..clock import traffic_time
from . import recent, tally
from .layout import Fixed
from .recent import ENTRY, Entries
from .state import MAX_HISTORY, MAX_SHOWS, PAIR_WINDOW, State, count_pairs, count_user
from .table import ABSENT, clear, find


@cached_jit
def erase_users(state: State, fixed: Fixed, users: np.ndarray, clocks: np.ndarray) -> None:
    """Forget what each user did up to their clock."""
    for at in range(len(users)):
        first_seen = state.users.rows[find(state.users, users[at]), tally.FIRST_SEEN]
        if 0 < first_seen <= traffic_time(state.clock, clocks[at]):
            shows, history = _take_out(state, fixed, users[at])
            _put_back(state, fixed, users[at], shows, history, clocks[at])


@cached_jit
def move_user(state: State, fixed: Fixed, source: int, target: int) -> None:
    shows, history = _take_out(state, fixed, source)
    _put_back(state, fixed, target, shows, history, 0.0)


@cached_jit
def retract_label(state: State, fixed: Fixed, user: int, key: int, clock: float, bit: int) -> None:
    """Take a label out of the user's history. Their tally stays as it is."""
    slot = find(state.users, user)
    if slot == ABSENT:
        return
    before = state.users.rows[slot].copy()
    shows, history = _take_out(state, fixed, user)
    for index in range(len(history)):
        if history[index].key == key and history[index].clock == clock:
            history[index].labels &= ~bit
    _put_back(state, fixed, user, shows, history, 0.0)
    for column in range(len(before)):
        if column not in (tally.NEWEST_SHOW, tally.NEWEST_LABEL, tally.HISTORY_LENGTH):
            state.users.rows[slot, column] = before[column]


@cached_jit
def _take_out(state: State, fixed: Fixed, user: int) -> tuple[Entries, Entries]:
    """The user's shows and their labelled rows, newest first."""
    slot = find(state.users, user)
    own, shows, history = state.users.rows[slot], np.zeros(MAX_SHOWS, ENTRY), np.zeros(MAX_HISTORY, ENTRY)
    shows = shows[: recent.gather(state.shows, int(own[tally.NEWEST_SHOW]), shows)]
    history = history[: recent.gather(state.history, int(own[tally.NEWEST_LABEL]), history)]
    for index in range(min(len(history), PAIR_WINDOW)):
        count_pairs(state.pairs, history[index], history[:index], -1, fixed.wanted_labels[0])
    recent.wipe(state.shows, int(own[tally.NEWEST_SHOW]))
    recent.wipe(state.history, int(own[tally.NEWEST_LABEL]))
    clear(state.users, slot)
    return shows, history


@cached_jit
def _put_back(state: State, fixed: Fixed, user: int, shows: Entries, history: Entries, after: float) -> None:
    """Count again the entries that are later than `after`.

    The rings keep no amounts, so a value counts as one unit.
    """
    window, amounts = np.zeros(PAIR_WINDOW, ENTRY), np.zeros(len(fixed.label_ratios))
    # A row that was both shown and labelled is in both lists, so each list counts only its own part.
    for index in range(len(shows) - 1, -1, -1):
        shows[index].labels = 0
        if shows[index].clock > after:
            count_user(state, fixed, user, shows[index], amounts, window)
    for index in range(len(history) - 1, -1, -1):
        history[index].expected = 0.0
        for label in range(len(amounts)):
            amounts[label] = history[index].labels >> label & 1
        if history[index].clock > after and history[index].labels:
            count_user(state, fixed, user, history[index], amounts, window)
