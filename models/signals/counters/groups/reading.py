"""Reading every group of signals for one request."""

from functools import partial

import numpy as np

from .....kernels.jit import cached_jit, subroutine
from ....catalogue.vocabulary import UNKNOWN
from ...boundary import OVERLAP_SECONDS
from ...clock import traffic_time
from .. import recent, tally
from ..described import Described
from ..layout import Layout
from ..recent import ENTRY, Entries
from ..state import MAX_HISTORY, MAX_SHOWS, State
from ..table import find
from ..visitor import Visitor
from . import attributes, coclicks, context, features, item, repeats, search, user
from .visit import Visit, place_of

_GROUPS = item, user, repeats, context, attributes, coclicks, features


def signal_groups(layout: Layout) -> dict[str, list[str]]:
    """The names of the signals, in order, under that of their group."""
    groups = (*_GROUPS, search) if layout.fixed.by_search[0] else _GROUPS
    return {group.__name__.rpartition(".")[2]: group.names(layout) for group in groups}


@partial(cached_jit, nogil=True)
def read_signals(
    out: np.ndarray,
    starts: np.ndarray,
    state: State,
    described: Described,
    visitor: Visitor,
    keys: np.ndarray,
    rows: np.ndarray,
    scratch: np.ndarray,
    most_surprises: int,
) -> tuple[Entries, int, np.ndarray, np.ndarray]:
    """Fills `out` [C, signals], which is zero. `starts` are the groups' first columns.

    Returns the user's whole history, newest first; the number of older labels that are no longer kept;
    and the arrays of `Surprises`.
    """
    visit, history, forgotten = visit_of(state, described, visitor, keys, rows, scratch)
    if len(out):
        fixed = described.fixed
        item.read(out[:, starts[0] :], state, fixed, keys, visit.now)
        user.read(out[:, starts[1] :], state, fixed, visit)
        repeats.read(out[:, starts[2] :], state, fixed, visit)
        context.read(out[:, starts[3] :], state, fixed, visit)
        attributes.read(out[:, starts[4] :], state, fixed, visit)
        coclicks.read(out[:, starts[5] :], state, fixed, visit)
        features.read(out[:, starts[6] :], state, fixed, visit)
        if fixed.by_search[0]:
            search.read(out[:, starts[7] :], state, fixed, visit)
    shown, amounts = np.empty(most_surprises, np.int64), np.empty(most_surprises, np.float32)
    count = user.surprises(shown, amounts, visit.shows, state.shared, visitor.without)
    return history, forgotten, shown[:count], amounts[:count]


@cached_jit
def visit_of(
    state: State,
    described: Described,
    visitor: Visitor,
    keys: np.ndarray,
    rows: np.ndarray,
    scratch: np.ndarray,
) -> tuple[Visit, Entries, int]:
    """What the groups read of a request, their whole history, and how many labels are no longer kept."""
    own = state.users.rows[find(state.users, visitor.user)]
    shows, counted = np.empty(MAX_SHOWS, ENTRY), np.empty(MAX_HISTORY, ENTRY)
    shows = shows[: recent.gather(state.shows, int(own[tally.NEWEST_SHOW]), shows)]
    counted = counted[: recent.gather(state.history, int(own[tally.NEWEST_LABEL]), counted)]
    shows = shows[: _label(shows, counted)]

    history = np.empty(len(visitor.sent) + len(visitor.stored) + len(counted), ENTRY)
    history = history[: _join(history, visitor, counted)]
    history = history[: _without(history, visitor.without)]
    for entries in shows, history:
        _find_new_rows(entries, described.keys, described.rows)
    labelled = np.empty(MAX_HISTORY, ENTRY)
    labelled = labelled[: _only_wanted(labelled, history, described.fixed.wanted_labels[0])]

    now = traffic_time(state.clock, visitor.moment + tally.EPOCH)
    visit = Visit(
        now,
        visitor.moment,
        visitor.user,
        visitor.codes,
        shows,
        labelled,
        keys,
        rows,
        scratch,
        visitor.search,
        visitor.features,
    )
    return visit, history, int(own[tally.HISTORY_LENGTH]) - len(counted)


@subroutine
def _join(out: Entries, visitor: Visitor, counted: Entries) -> int:
    """The request's own events, and behind them the stored and the counted ones by time. Returns how many."""
    size = len(visitor.sent)
    for index in range(size):
        out[index] = visitor.sent[index]
    taken = 0
    for index in range(len(visitor.stored)):
        event = visitor.stored[index]
        while taken < len(counted) and counted[taken].clock >= event.clock + 1:
            out[size] = counted[taken]
            size, taken = size + 1, taken + 1
        if not _is_counted(event, counted[taken:]):
            out[size] = event
            size += 1
    for index in range(taken, len(counted)):
        out[size] = counted[index]
        size += 1
    return size


@subroutine
def _is_counted(event: np.void, earlier: Entries) -> bool:
    """A label is dated by its impression in the counters, and may be dated by itself in an event log."""
    labels, clock = event["labels"], event["clock"]
    for index in range(len(earlier) if labels >= 0 else 0):
        if earlier[index].clock < clock - OVERLAP_SECONDS:
            break
        if earlier[index].key == event["key"] and earlier[index].labels & labels == labels:
            return True
    return False


@subroutine
def _only_wanted(out: Entries, history: Entries, wanted: int) -> int:
    size = 0
    for index in range(len(history)):
        if 0 < history[index].labels <= wanted and size < len(out):
            out[size] = history[index]
            size += 1
    return size


@subroutine
def _without(history: Entries, key: int) -> int:
    kept = 0
    for index in range(len(history)):
        history[kept] = history[index]
        kept += history[index].key != key
    return kept


@subroutine
def _find_new_rows(entries: Entries, keys: np.ndarray, rows: np.ndarray) -> None:
    for index in range(len(entries) if len(keys) else 0):
        at = place_of(keys, entries[index].key) if entries[index].row == UNKNOWN else len(keys)
        if at < len(keys):
            entries[index].row = rows[at]


@subroutine
def _label(shows: Entries, history: Entries) -> int:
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
