"""All the counts of a version, and how a show and a label change them.

A caller that changes the state must hold the lock of its `LiveCounters`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....kernels.jit import cached_jit, inlined, subroutine
from ...arrays import under
from ...catalogue.vocabulary import UNKNOWN
from ...feed import ANONYMOUS
from ..clock import TrafficClock, tick, traffic_time
from ..decay import UPDATED
from . import recent, tally
from .layout import BUCKET_EDGES, CAP, CROSSED_COLUMNS, UNIT, Fixed, Layout
from .quota import allows_label, allows_show, empty_quota
from .recent import ENTRY, Entries, Ring
from .table import Table, claim, find, mix

MAX_SHOWS, MAX_HISTORY = 512, 128  # of a user's, the newest so many are read
PAIR_WINDOW = 16  # two items are a co-click while both are among a user's newest so many labelled
TOGETHER = UPDATED + 1  # the column of a pair's count
EVERYTHING, _TAG, _CONTEXT = 1, 2, 3  # keys, and kinds of key, among the shared tallies
SHOW, LABEL, PLAIN_EVENT = range(3)  # a slate with any labels, a label by itself, or one with no impression
UNTOLD, COUNTED, LACKING = range(3)  # what a user's newest shows and labels tell of a label


class State(NamedTuple):
    shared: Table  # tallies of each item, attribute value, context value, and item in a context
    users: Table  # a tally for each, which also leads to their entries in the two rings
    pairs: Table
    quota: Table
    shows: Ring
    history: Ring  # the rows with any label
    clock: TrafficClock  # tallies are in its time, and the rings' entries in true time

    @staticmethod
    def of(layout: Layout, contents: Mapping[str, np.ndarray] | None = None) -> State:
        room, columns = layout.capacities, tally.tally_columns(len(layout.labels))
        tables = (
            Table.empty(room.shared, columns),
            Table.empty(room.users, columns),
            Table.empty(room.pairs, 2),
        )
        state = State(
            *tables, empty_quota(), Ring.empty(room.shows), Ring.empty(room.history), TrafficClock.new()
        )
        for name, part in state._asdict().items() if contents else ():
            # A store may hold a checkpoint from before there was a quota or a clock.
            if (saved := under(name, contents or {})) or name not in ("quota", "clock"):
                part.fill(**{key: saved[key] for key in part.contents()})
        if newest := state.shared.rows[: state.shared.cursor[0], UPDATED].max():
            state.clock.start_at(newest)
        for ring in state.shows, state.history:
            rows = ring.entries["row"][: ring.issued[0]]
            if not UNKNOWN <= rows.min(initial=0) <= rows.max(initial=0) < len(layout.fixed.tag_offsets) - 1:
                raise ValueError("its counters are damaged")
        return state

    def contents(self) -> dict[str, np.ndarray]:
        """Views of the parts that are in use."""
        parts = self._asdict().items()
        return {f"{name}.{key}": array for name, part in parts for key, array in part.contents().items()}


class Slates(NamedTuple):
    """What was shown, or what was labelled, or both."""

    users: np.ndarray  # [S] keys
    moments: np.ndarray  # [S]
    contexts: np.ndarray  # [S, columns] codes
    kinds: np.ndarray  # [S]: SHOW, LABEL or PLAIN_EVENT
    offsets: np.ndarray  # [S + 1]
    keys: np.ndarray  # [R], the items'
    rows: np.ndarray  # [R], in the catalogue, or UNKNOWN
    labels: np.ndarray  # [R], a bit for each that is set
    amounts: np.ndarray  # [R, labels], where the label is a value; [R, 0] if none is
    searches: np.ndarray  # [S] keys, or 0


@inlined
def tag_key(tag: int) -> int:
    return mix(_TAG, tag)


@inlined
def context_key(key: int, column: int, code: int) -> int:
    """The key of an item's tally, or of EVERYTHING's, in one context."""
    return mix(mix(key, _CONTEXT + column), code)


@inlined
def pair_key(first: int, second: int) -> int:
    return mix(min(first, second), max(first, second))


@inlined
def tag_span(fixed: Fixed, row: int) -> tuple[int, int]:
    return (0, 0) if row == UNKNOWN else (fixed.tag_offsets[row], fixed.tag_offsets[row + 1])


@inlined
def _bucket(number: int) -> int:
    bucket = 0
    while bucket + 1 < len(BUCKET_EDGES) and BUCKET_EDGES[bucket + 1] <= number:
        bucket += 1
    return bucket


@partial(cached_jit, nogil=True)
def count_slates(state: State, fixed: Fixed, slates: Slates, start: int, stop: int) -> None:
    # An entry does not keep its array alive, so it lies behind the window, which does.
    window, amounts = np.zeros(PAIR_WINDOW + 1, ENTRY), np.zeros(len(fixed.label_ratios))
    entry, window = window[PAIR_WINDOW], window[:PAIR_WINDOW]
    for slate in range(start, stop):
        user, kind, moment, is_traffic = (
            slates.users[slate],
            slates.kinds[slate],
            slates.moments[slate],
            False,
        )
        codes, first, last = slates.contexts[slate], slates.offsets[slate], slates.offsets[slate + 1]
        entry.clock, entry.context, factor = moment + tally.EPOCH, 0, 1.0
        for column in range(len(codes)):
            factor *= fixed.by_context[column, codes[column]]
            entry.context |= codes[column] << 16 * column if column < CROSSED_COLUMNS else 0
        for at in range(first, last):
            entry.key, entry.row, entry.labels = slates.keys[at], slates.rows[at], slates.labels[at]
            usual = fixed.by_place[_bucket(last - first - 1), _bucket(at - first)]
            entry.expected = min(1.0, factor * usual) if kind == SHOW else 0.0
            _amounts_of(amounts, fixed, entry.labels, slates.amounts[at])
            if user != ANONYMOUS:
                count_user(state, fixed, user, entry, amounts, window)
            if _keep_within_quota(entry, amounts, state.quota, fixed, user, moment, kind):
                time = traffic_time(state.clock, entry.clock)
                if kind == PLAIN_EVENT:  # with no show to set it against, it speaks of its own item alone
                    _count(state.shared, fixed.rates, entry.key, entry, amounts, time)
                else:
                    _count_shared(state.shared, fixed, codes, slates.searches[slate], entry, amounts, time)
                is_traffic = True
        if is_traffic:
            tick(state.clock, entry.clock)


@subroutine
def _amounts_of(amounts: Any, fixed: Fixed, labels: int, given: Any) -> None:
    """What each label adds to a tally: 1 if it is set, or any amount that is given, in its unit."""
    for label in range(len(amounts)):
        unit, cap = fixed.amounts[label, UNIT], fixed.amounts[label, CAP]
        amounts[label] = min(given[label], cap) / unit if unit and len(given) else labels >> label & 1


@subroutine
def _keep_within_quota(
    entry: Any, amounts: Any, quota: Table, fixed: Fixed, user: int, moment: float, kind: int
) -> bool:
    """Leaves of the entry and the amounts what counts for everyone. Returns whether anything does."""
    if kind == SHOW and not allows_show(quota, user, entry.key, moment):
        entry.expected = 0.0
    counts = entry.expected > 0
    for label in range(len(amounts)):
        unit, cap = fixed.amounts[label, UNIT], fixed.amounts[label, CAP]
        weight = amounts[label] * unit / cap if unit else amounts[label]
        if weight and allows_label(quota, user, entry.key, label, moment, kind == PLAIN_EVENT, weight):
            counts = True
        else:
            amounts[label] = 0
    return counts


@subroutine
def _count(table: Table, rates: Any, key: int, entry: Any, amounts: Any, time: float) -> int:
    """Add an entry to one tally, at a traffic time. It was shown if something was expected of it."""
    slot = claim(table, key)
    if entry.expected:
        tally.add(table.rows[slot], rates, time, tally.SHOWS, 1.0)
        tally.add(table.rows[slot], rates, time, tally.EXPECTED, entry.expected)
    for label in range(len(amounts)):
        if amounts[label]:
            tally.add(table.rows[slot], rates, time, tally.LABELS + label, amounts[label])
    return slot


@subroutine
def _count_shared(
    table: Table, fixed: Fixed, codes: Any, search: int, entry: Any, amounts: Any, time: float
) -> None:
    rates, by_search = fixed.rates, search != 0 and fixed.by_search[0] != 0
    for key in EVERYTHING, entry.key:
        _count(table, rates, key, entry, amounts, time)
        if by_search:
            _count(table, rates, mix(search, key), entry, amounts, time)
    for column in range(len(codes)):
        _count(table, rates, context_key(EVERYTHING, column, codes[column]), entry, amounts, time)
        if column < CROSSED_COLUMNS:
            _count(table, rates, context_key(entry.key, column, codes[column]), entry, amounts, time)
    first, last = tag_span(fixed, entry.row)
    for at in range(first, last):
        _count(table, rates, tag_key(fixed.tags[at]), entry, amounts, time)
        if by_search:
            _count(table, rates, mix(search, tag_key(fixed.tags[at])), entry, amounts, time)


@subroutine
def count_user(state: State, fixed: Fixed, user: int, entry: Any, amounts: Any, window: Entries) -> None:
    time = traffic_time(state.clock, entry.clock)
    own = state.users.rows[_count(state.users, fixed.rates, user, entry, amounts, time)]
    if entry.expected:
        newest = int(own[tally.NEWEST_SHOW])
        depth, newer, older = recent.locate(state.shows, newest, entry.clock, entry.key, MAX_SHOWS)
        if depth < MAX_SHOWS:
            own[tally.NEWEST_SHOW] = recent.insert(state.shows, entry, newest, newer, older)
    if entry.labels:
        _add_to_history(state, own, entry, window, fixed.wanted_labels[0])


@subroutine
def _add_to_history(state: State, own: Any, entry: Any, window: Entries, wanted: int) -> None:
    ring, newest = state.history, int(own[tally.NEWEST_LABEL])
    depth, newer, older = recent.locate(ring, newest, entry.clock, entry.key, MAX_HISTORY)
    if recent.is_kept(ring, older):
        known = recent.entry_of(ring, older)
        if known.clock == entry.clock and known.key == entry.key:
            if depth < PAIR_WINDOW and not known.labels & wanted:
                count_pairs(state.pairs, entry, window[: recent.gather(ring, newest, window)], 1, wanted)
            known.labels |= entry.labels
            return
    own[tally.HISTORY_LENGTH] += 1
    if depth < PAIR_WINDOW:
        others = recent.gather(ring, newest, window)
        if others == PAIR_WINDOW:
            others -= 1
            count_pairs(state.pairs, window[others], window[:others], -1, wanted)
        count_pairs(state.pairs, entry, window[:others], 1, wanted)
    if depth < MAX_HISTORY:
        own[tally.NEWEST_LABEL] = recent.insert(ring, entry, newest, newer, older)


@subroutine
def count_pairs(pairs: Table, entry: Any, others: Entries, amount: int, wanted: int) -> None:
    """With each of the others, and with itself, which counts the windows that hold the item.

    Only entries with one of the `wanted` labels are paired.
    """
    for index in range(-1, len(others) if entry.labels & wanted else -1):
        if index >= 0 and not others[index].labels & wanted:
            continue
        key = pair_key(entry.key, entry.key if index < 0 else others[index].key)
        slot = claim(pairs, key) if amount > 0 else np.int64(find(pairs, key))
        together = pairs.rows[slot, TOGETHER] = max(0, pairs.rows[slot, TOGETHER] + amount)
        pairs.rows[slot, UPDATED] = max(pairs.rows[slot, UPDATED], entry.clock) if together else 0


@cached_jit
def label_states(
    state: State, users: np.ndarray, moments: np.ndarray, keys: np.ndarray, bits: np.ndarray
) -> np.ndarray:
    """For each label on an item that was shown, whether it is COUNTED or LACKING, or else UNTOLD."""
    states = np.full(len(users), UNTOLD)
    for at in range(len(users)):
        own, clock = state.users.rows[find(state.users, users[at])], moments[at] + tally.EPOCH
        depth, _, serial = recent.locate(
            state.history, int(own[tally.NEWEST_LABEL]), clock, keys[at], MAX_HISTORY
        )
        if (
            _is_entry(state.history, serial, clock, keys[at])
            and recent.entry_of(state.history, serial).labels & bits[at]
        ):
            states[at] = COUNTED
        elif depth < MAX_HISTORY and (
            recent.is_kept(state.history, serial) or depth == own[tally.HISTORY_LENGTH]
        ):
            _, _, serial = recent.locate(state.shows, int(own[tally.NEWEST_SHOW]), clock, keys[at], MAX_SHOWS)
            states[at] = LACKING if _is_entry(state.shows, serial, clock, keys[at]) else UNTOLD
    return states


@subroutine
def _is_entry(ring: Ring, serial: int, clock: float, key: int) -> bool:
    if not recent.is_kept(ring, serial):
        return False
    entry = recent.entry_of(ring, serial)
    return entry.clock == clock and entry.key == key
