"""Reading every source for one request."""

from typing import Any

import numpy as np

from ....kernels.jit import cached_jit, subroutine
from ...catalogue.vocabulary import UNKNOWN
from ..counters import recent, tally
from ..counters.layout import Fixed, Layout
from ..counters.recent import ENTRY, Entries
from ..counters.state import MAX_HISTORY, MAX_SHOWS, State
from ..counters.table import find
from . import attributes, coclicks, context, features, item, repeats, user
from .visit import Visit, place_of

NETWORK = ["dot product", "candidate-aware term"]  # the first two signals, which the scorer fills in
_SOURCES = item, user, repeats, context, attributes, coclicks, features


def signal_groups(layout: Layout) -> dict[str, list[str]]:
    """The names of the signals, in order, under that of their source."""
    return {"network": NETWORK} | {s.__name__.rpartition(".")[2]: s.names(layout) for s in _SOURCES}


@cached_jit
def read_signals(
    state: State, fixed: Fixed, new_keys: Any, new_rows: Any, ends: Any, visit: Visit, without: int, out: Any
) -> tuple[Entries, int]:
    """Fills `out` [C, signals], which is zero. `ends` are those of the groups.

    The visit's history holds only the request's own events. Returns it with the user's behind them, and the
    number of older ones that are no longer kept.
    """
    own, sent = state.users.rows[find(state.users, visit.user)], len(visit.history)
    shows, history = np.empty(MAX_SHOWS, ENTRY), np.empty(sent + MAX_HISTORY, ENTRY)
    for index in range(sent):
        history[index] = visit.history[index]
    kept = recent.gather(state.history, int(own[tally.NEWEST_LABEL]), history[sent:])
    history, shows = (
        history[: sent + kept],
        shows[: recent.gather(state.shows, int(own[tally.NEWEST_SHOW]), shows)],
    )
    shows = shows[: _label(shows, history[sent:])]
    history = history[: _without(history, without)]
    for entries in shows, history:
        _find_new_rows(entries, new_keys, new_rows)
    visit = Visit(visit.now, visit.user, visit.codes, shows, history[:MAX_HISTORY], *visit[5:])
    if len(out):
        item.read(out[:, ends[0] :], state, fixed, visit)
        user.read(out[:, ends[1] :], state, fixed, visit)
        repeats.read(out[:, ends[2] :], state, fixed, visit)
        context.read(out[:, ends[3] :], state, fixed, visit)
        attributes.read(out[:, ends[4] :], state, fixed, visit)
        coclicks.read(out[:, ends[5] :], state, fixed, visit)
        features.read(out[:, ends[6] :], state, fixed, visit)
    return history, int(own[tally.HISTORY_LENGTH]) - kept


@subroutine
def _without(history: Entries, key: int) -> int:
    kept = 0
    for index in range(len(history)):
        history[kept] = history[index]
        kept += history[index].key != key
    return kept


@subroutine
def _find_new_rows(entries: Entries, keys: Any, rows: Any) -> None:
    for index in range(len(entries) if len(keys) else 0):
        at = place_of(keys, entries[index].key) if entries[index].row == UNKNOWN else len(keys)
        if at < len(keys):
            entries[index].row = rows[at]


@subroutine
def _label(shows: Entries, history: Any) -> int:
    """Give each show its labels. Returns how many are new enough for the history to tell."""
    at = 0
    for index in range(len(shows)):
        show = shows[index]
        while at < len(history) and (history[at].clock, history[at].key) > (show.clock, show.key):
            at += 1
        if at == MAX_HISTORY:
            return index
        same = at < len(history) and history[at].clock == show.clock and history[at].key == show.key
        show.labels = history[at].labels if same else 0
    return len(shows)
