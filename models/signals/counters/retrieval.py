"""A linear function of some of the counters' signals, which is cheap enough for the whole catalogue.

An item's merit is the part that is the same for everyone. A user's taste for its attributes is the rest.
"""

import threading
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ....kernels.jit import cached_jit
from ...catalogue.selection import Selection
from ...catalogue.vocabulary import UNKNOWN, keys_of, subset
from ...strings import Strings
from ..clock import time_at
from . import tally
from .groups import attributes, item
from .groups.reading import visit_of
from .layout import Fixed, Layout
from .live import LiveCounters
from .state import State
from .table import Table, find
from .visitor import Visitor

_STEPS = 8  # merits fade in so many steps for each of the shortest half-lives
_CHUNK = 16_384
_BEST = 1_000
_STALE = -1.0  # a stamp that no tally has
_UNTRIED_SHARE = 0.4  # of the proposals, for stored items that have never been shown


def merit_signals(layout: Layout) -> list[str]:
    return [f"item: {name}" for name in item.names(layout)]


def taste_signals(layout: Layout) -> list[str]:
    return [f"attributes: {name}, {kind}" for name in layout.attributes for kind in attributes.OF_USER]


class ContextShifts(NamedTuple):
    """What some values of the context add to each item's score."""

    codes: np.ndarray = np.empty((0, 2), np.int64)  # a column, and its code
    shifts: np.ndarray = np.empty((0, 0), np.float32)  # [codes, items]

    def add_to(self, scores: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> None:
        for (column, code), shift in zip(self.codes.tolist(), self.shifts, strict=True):
            if codes[column] == code:
                scores += np.where(rows < len(shift), shift.take(rows, mode="clip"), 0)


class _Merits(NamedTuple):
    edition: int  # of the counts
    moment: float
    keys: np.ndarray  # of the catalogue's rows
    stamps: np.ndarray  # each changes whenever its item is counted
    values: np.ndarray


class Retrieval:
    """Scores the whole catalogue by the counters.

    Its passes release Python's lock, and one that races a count is done again later.
    """

    def __init__(self, live: LiveCounters, weights: Mapping[str, float], by_context: ContextShifts) -> None:
        """weights: by the name of a signal."""
        self._live, self._lock, self._by_context = live, threading.Lock(), by_context
        self._merit_weights, self._taste_weights = (
            np.array([weights.get(name, 0) for name in names(live.layout)], np.float32)
            for names in (merit_signals, taste_signals)
        )
        self._merits = _Merits(-1, 0.0, np.empty(0, np.int64), np.empty(0), np.empty(0, np.float32))
        self._unlisted = -1, Strings.of([])  # an edition, and its ids

    def scores(self, visitor: Visitor, rows: np.ndarray | None) -> np.ndarray:
        """What the counters add to the retrieval score of these rows, or of the whole catalogue."""
        live, merits = self._live, self.merits()
        rows = np.arange(len(merits)) if rows is None else rows
        scores, described = merits.take(rows, mode="clip"), live.described
        self._by_context.add_to(scores, visitor.codes, rows)
        if self._taste_weights.any():
            with live.lock:
                visit, _, _ = visit_of(live.state, described, visitor, rows[:0], rows[:0], live.scratch)
                tastes = attributes.tastes(described.fixed, visit, self._taste_weights)
            _add_tastes(scores, tastes, described.fixed, rows)
        return scores

    def merits(self) -> np.ndarray:
        """[catalogue rows]. Only those that were counted or have faded are worked out again."""
        with self._lock:
            live, old = self._live, self._merits
            if old.edition != (edition := live.edition):
                ids, moment = live.listed.ids, self._moment()
                keys = np.append(old.keys, keys_of(subset(ids, np.arange(len(old.keys), len(ids)))))
                added = 0, len(keys) - len(old.keys)
                stamps, values = _stamps(live.state.shared, keys), np.pad(old.values, added)
                changed = stamps != np.pad(old.stamps, added, constant_values=_STALE)
                changed |= (stamps > 0) & (moment != old.moment)
                values[changed] = self._merits_of(keys[changed], moment)
                self._merits = _Merits(edition, moment, keys, stamps, values)
            return self._merits.values

    def best_lately(self) -> np.ndarray:
        merits = self.merits()
        return np.argpartition(-merits, min(_BEST, len(merits) - 1))[:_BEST]

    def new_items(self, selection: Selection, count: int) -> Strings:
        """The best of the ids that only impressions have named, and the newest stored items with no show."""
        listing, stamps = selection.listing, self._merits.stamps
        stored = np.arange(len(self._live.layout.fixed.tag_offsets) - 1, min(len(listing), len(stamps)))
        untried = stored[stamps[stored] == 0]
        untried = untried[selection.gains(untried) != -np.inf][-int(_UNTRIED_SHARE * count) :]
        proposed = subset(listing.vocabulary.ids, untried)
        if len(unlisted := self._best_unlisted()) and selection.gains(np.array([UNKNOWN]))[0] != -np.inf:
            proposed += subset(unlisted, np.arange(min(count, len(unlisted))))
        return proposed

    def _best_unlisted(self) -> Strings:
        live = self._live
        if self._unlisted[0] != (edition := live.edition):
            ids = Strings.of(live.newcomers().values())
            ids = subset(ids, np.flatnonzero(live.listed.find(ids) == UNKNOWN))
            keys = keys_of(ids)
            self._unlisted = edition, subset(ids, np.lexsort([keys, -self._merits_of(keys, self._moment())]))
        return self._unlisted[1]

    def _moment(self) -> float:
        """The newest step's start, in traffic time. So merits do not depend on when they are read."""
        step = np.log(2) / self._live.layout.fixed.rates[0] / _STEPS
        clock = self._live.state.clock
        return float((time_at(clock, clock.newest) - tally.EPOCH) // step * step)

    def _merits_of(self, keys: np.ndarray, moment: float) -> np.ndarray:
        merits, live = np.empty(len(keys), np.float32), self._live
        for start in range(0, len(keys), _CHUNK):
            own = keys[start : start + _CHUNK]
            signals = np.zeros((len(own), len(self._merit_weights)), np.float32)
            _read_items(signals, live.state, live.layout.fixed, own, moment + tally.EPOCH)
            merits[start : start + _CHUNK] = np.einsum("cs,s", signals, self._merit_weights)
        return merits


@partial(cached_jit, nogil=True)
def _stamps(shared: Table, keys: np.ndarray) -> np.ndarray:
    stamps = np.empty(len(keys))
    for index in range(len(keys)):
        slot = find(shared, keys[index])
        stamps[index] = shared.rows[slot].sum() if slot else 0.0
    return stamps


@partial(cached_jit, nogil=True)
def _read_items(out: np.ndarray, state: State, fixed: Fixed, keys: np.ndarray, now: float) -> None:
    item.read(out, state, fixed, keys, now)


@partial(cached_jit, nogil=True)
def _add_tastes(scores: np.ndarray, tastes: np.ndarray, fixed: Fixed, rows: np.ndarray) -> None:
    """As in the signals, an item with several values of one attribute gets their mean."""
    for index in range(len(rows)):
        if rows[index] < len(fixed.tag_offsets) - 1:
            tags = fixed.tags[fixed.tag_offsets[rows[index]] : fixed.tag_offsets[rows[index] + 1]]
            for tag in tags:
                if tastes[tag]:
                    values = 0
                    for other in tags:
                        values += fixed.tag_columns[other] == fixed.tag_columns[tag]
                    scores[index] += tastes[tag] / values
