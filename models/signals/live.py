"""A version's live counters. Training feeds them a log, and a server the facts in its store."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jagged import offsets_of
from ...kernels.jit import cached_jit
from ..catalogue.vocabulary import UNKNOWN, Vocabulary, keys_of
from ..feed import ANONYMOUS, Erased, Erasures, Fact, Labelled, Shown
from ..strings import Strings
from .counters import tally
from .counters.boundary import NO_LOG, Boundary
from .counters.layout import Layout
from .counters.recent import ENTRY, Entries
from .counters.state import EVERYTHING, Slates, State, count_slates, erase_users
from .counters.table import UPDATED, Table, find
from .described import Described, Descriptions
from .sources.reading import read_signals, signal_groups
from .sources.visit import Visit

NO_ENTRIES = np.zeros(0, ENTRY)
MAX_NEWCOMERS = 20_000


class Reading(NamedTuple):
    signals: np.ndarray  # [C, signals] float32
    history: Entries  # newest first
    forgotten: int  # older events that are no longer kept


class LiveCounters:
    """One thread at a time may change them. Any number may read meanwhile."""

    def __init__(self, layout: Layout, vocabulary: Vocabulary, boundary: Boundary = NO_LOG) -> None:
        # Its own copy, which an erasure changes.
        layout = replace(layout, fixed=layout.fixed._replace(user_features=layout.fixed.user_features.copy()))
        self.layout, self.state, self._vocabulary = layout, State.of(layout), vocabulary
        self.boundary = boundary
        self.groups = signal_groups(layout)
        self.names = [f"{group}: {name}" for group, names in self.groups.items() for name in names]
        self._ends = np.cumsum(list(map(len, self.groups.values())))
        self._scratch = np.zeros((len(layout.fixed.tag_columns), 4))
        self._bits = {None: 1} | {label: 1 << bit for bit, label in enumerate(layout.labels)}
        self._newcomers: dict[int, str] = {}  # the ids that the version lacks, by key
        self._descriptions, self._described = Descriptions(layout), Described(layout.fixed)

    @property
    def newest(self) -> float:
        """The newest moment that has been counted."""
        return _newest_clock(self.state.shared) - tally.EPOCH

    def read(
        self,
        user: int,
        moment: float,
        codes: np.ndarray,
        keys: np.ndarray,
        rows: np.ndarray,
        sent: Entries = NO_ENTRIES,
        without: int = 0,
    ) -> Reading:
        """For the candidates with these keys and rows. `sent` is the request's own history, newest first.

        The user's history is read as if the item with the key `without` were not in it.
        """
        signals = np.zeros((len(keys), len(self.names)), np.float32)
        visit = Visit(moment + tally.EPOCH, user, codes, NO_ENTRIES, sent, keys, rows, self._scratch)
        return Reading(
            signals, *read_signals(self.state, *self._described, self._ends, visit, without, signals)
        )

    def describe(self, vocabulary: Vocabulary, tags: Mapping[int, list[int]]) -> None:
        """Give rows that the vocabulary has gained their attributes' tags."""
        self._described = self._descriptions.update(vocabulary, tags)

    def count(self, slates: Slates, start: int, stop: int) -> None:
        count_slates(self.state, self.layout.fixed, slates, start, stop)

    def follow(self, facts: Iterable[Fact]) -> None:
        """Count the facts that the training log did not have."""
        for erasing, run in groupby(facts, lambda fact: isinstance(fact, Erased)):
            if erasing:
                self.erase({fact.user: fact.moment for fact in run})
            elif new := [fact for fact in run if not isinstance(fact, Erased) and self._is_new(fact)]:
                self.count(self._as_slates(new), 0, len(new))

    def erase(self, erasures: Erasures) -> None:
        """Forget these users' features, and what they did up to their erasures."""
        clocks = (
            np.array([self.boundary.reach_of(moment) for moment in erasures.values()], float) + tally.EPOCH
        )
        erase_users(self.state, self.layout.fixed.rates, np.fromiter(erasures, np.int64), clocks)
        self.erase_features(erasures)

    def erase_features(self, erasures: Erasures) -> None:
        """The user file has no times, so an erased user's row never counts again."""
        keys, features = self.layout.fixed.user_keys, self.layout.fixed.user_features
        erased = np.fromiter(erasures, np.int64)
        places = keys.searchsorted(erased)
        listed = places < keys.searchsorted(erased, "right")
        features[places[listed]] = features[-1]

    def compile(self) -> None:
        """Counts and erases nothing, so that the first real call need not wait for the compiler."""
        self.count(self._as_slates([Shown(ANONYMOUS, 0, [], {})]), 0, 0)
        self.erase({})

    def liveliness(self, keys: np.ndarray, moment: float) -> np.ndarray:
        """A rough measure of how each of these items is doing, for drawing up a shortlist."""
        return _liveliness(self.state.shared, self.layout.fixed.rates, keys, moment + tally.EPOCH)

    def newcomers(self) -> dict[int, str]:
        return self._newcomers.copy()

    def contents(self) -> dict[str, np.ndarray]:
        """Everything that counting changes, as views where possible."""
        newcomers = np.frombuffer(json.dumps(list(self._newcomers.values())).encode(), np.uint8)
        return self.state.contents() | {"newcomers": newcomers}

    def restore(self, contents: Mapping[str, np.ndarray]) -> None:
        ids = json.loads(contents["newcomers"].tobytes())
        newcomers = dict(zip(keys_of(Strings.of(ids)).tolist(), ids, strict=True))
        self.state, self._newcomers = State.of(self.layout, contents), newcomers

    def size_bytes(self) -> int:
        indices = sum(table.buckets.nbytes + table.chain.nbytes for table in self.state[:3])
        return indices + sum(array.nbytes for array in self.state.contents().values())

    def most_bytes(self) -> int:
        return sum(array.nbytes for part in self.state for array in part)

    def _is_new(self, fact: Shown | Labelled) -> bool:
        if isinstance(fact, Shown):
            return not self.boundary.holds(fact.user, fact.moment, min(fact.items, default=""), 0)
        bit = self._bits.get(fact.action)
        return bit is not None and not self.boundary.holds(fact.user, fact.moment, fact.item, bit)

    def _as_slates(self, facts: Sequence[Shown | Labelled]) -> Slates:
        lists = [fact.items if isinstance(fact, Shown) else [fact.item] for fact in facts]
        ids, sizes = [item for items in lists for item in items], np.array(list(map(len, lists)))
        keys, rows = keys_of(strings := Strings.of(ids)), self._vocabulary.find(strings)
        if (rows == UNKNOWN).any():
            self._meet({int(keys[at]): ids[at] for at in np.flatnonzero(rows == UNKNOWN).tolist()})
        bits = np.array([0 if isinstance(fact, Shown) else self._bits[fact.action] for fact in facts])
        users, moments = (
            np.array([fact.user for fact in facts], np.int64),
            np.array([f.moment for f in facts], float),
        )
        codes = np.array([self.layout.codes(fact.context or {}) for fact in facts], np.int64)
        return Slates(users, moments, codes, bits == 0, offsets_of(sizes), keys, rows, bits.repeat(sizes))

    def _meet(self, newcomers: dict[int, str]) -> None:
        if len(self._newcomers) > MAX_NEWCOMERS:
            keys = np.fromiter(self._newcomers, np.int64)
            kept = keys[np.argsort(-self.liveliness(keys, self.newest))[: MAX_NEWCOMERS // 2]]
            self._newcomers = {key: self._newcomers[key] for key in kept.tolist()}
        self._newcomers |= newcomers


@cached_jit
def _newest_clock(shared: Table) -> float:
    return shared.rows[find(shared, EVERYTHING), UPDATED]


@cached_jit
def _liveliness(shared: Table, rates: Any, keys: Any, now: float) -> Any:
    found = np.zeros(len(keys))
    for index in range(len(keys)):
        row = shared.rows[find(shared, keys[index])]
        for scale in range(tally.SCALES):
            seen = tally.count(row, tally.LABELS, scale) + 0.1 * tally.count(row, tally.EXPECTED, scale)
            # A decayed count times its rate is a count for each second.
            found[index] += (
                seen * tally.decay_of(row, rates, scale, now) * (rates[scale] or rates[tally.LONG] / 1e3)
            )
    return found
