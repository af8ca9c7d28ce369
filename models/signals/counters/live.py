"""A version's live counters. Training feeds them a log, and a server the facts in its store."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from ....kernels.jagged import offsets_of
from ....kernels.jit import cached_jit
from ...catalogue.vocabulary import UNKNOWN, Vocabulary, keys_of
from ...events import known_action
from ...feed import ANONYMOUS, Erased, Erasures, Fact, Labelled, Merged, Retracted, Shown
from ...strings import Strings
from ..boundary import NO_LOG, Boundary
from ..clock import USUAL_PAUSE
from ..decay import UPDATED
from ..following import LiveCounts
from . import tally
from .described import Described, Descriptions
from .groups.reading import read_signals, signal_groups
from .layout import THRESHOLD, Layout
from .quota import forget_users
from .recent import Entries
from .state import (
    LABEL,
    LACKING,
    PLAIN_EVENT,
    SHOW,
    UNTOLD,
    Slates,
    State,
    count_slates,
    label_states,
)
from .table import Table, find
from .users import erase_users, move_user, retract_label
from .visitor import Surprises, Visitor

MAX_NEWCOMERS = 20_000
_SURPRISES = 256
_TRAFFIC = Shown, Labelled


class Reading(NamedTuple):
    signals: np.ndarray  # [C, signals] float32
    history: Entries  # all of the user's events, newest first
    forgotten: int  # older events that are no longer kept
    surprises: Surprises  # empty unless they were asked for


class LiveCounters(LiveCounts):
    def __init__(self, layout: Layout, vocabulary: Vocabulary, boundary: Boundary = NO_LOG) -> None:
        # Its own copy, which an erasure changes.
        layout = replace(layout, fixed=layout.fixed._replace(user_features=layout.fixed.user_features.copy()))
        self.layout, self.state, self._vocabulary = layout, State.of(layout), vocabulary
        self.listed = vocabulary  # with the items that have been stored since
        self.boundary = boundary
        self.edition = 0  # rises whenever the shared counts or the listed items change
        self.groups = signal_groups(layout)
        self.names = [f"{group}: {name}" for group, names in self.groups.items() for name in names]
        self._ever_shown = self.names.index(f"item: shows {tally.EVER}")
        self._starts = np.cumsum([0, *map(len, self.groups.values())])
        self.scratch = np.zeros((len(layout.fixed.tag_columns), 4))
        # `read` and `count` let other threads run, so whatever changes the state or the scratch holds this.
        self.lock = threading.RLock()
        self._newcomers: dict[int, str] = {}  # the ids that the version lacks, by key
        self._descriptions, self.described = Descriptions(layout), Described(layout.fixed)

    @property
    def newest(self) -> float:
        """The moment of the newest traffic that has been counted."""
        return self.state.clock.newest - tally.EPOCH

    @property
    def next_moment(self) -> float:
        """The moment of a request that has no time: one usual pause after the newest fact, as in training."""
        return self.newest + float(self.state.clock.pace[USUAL_PAUSE])

    def read(
        self, visitor: Visitor, keys: np.ndarray, rows: np.ndarray, with_surprises: bool = False
    ) -> Reading:
        """The counters' signals for the candidates with these keys and catalogue rows."""
        signals = np.zeros((len(keys), len(self.names)), np.float32)
        with self.lock:
            history, forgotten, *surprises = read_signals(
                signals,
                self._starts,
                self.state,
                self.described,
                visitor,
                keys,
                rows,
                self.scratch,
                _SURPRISES * with_surprises,
            )
        return Reading(signals, history, forgotten, Surprises(*surprises))

    def never_shown(self, signals: np.ndarray) -> int:
        """How many of the candidates with these signals have never been shown."""
        return int(np.count_nonzero(signals[:, self._ever_shown] == 0))

    def describe(self, vocabulary: Vocabulary, tags: Mapping[int, list[int]]) -> None:
        """Give rows that the vocabulary has gained their attributes' tags."""
        self.described, self.listed = self._descriptions.update(vocabulary, tags), vocabulary
        self.edition += 1

    def count(self, slates: Slates, start: int, stop: int) -> None:
        with self.lock:
            count_slates(self.state, self.layout.fixed, slates, start, stop)
        self.edition += 1

    def follow(self, facts: Iterable[Fact]) -> None:
        """Count the facts that the training log did not have."""
        for is_traffic, run in groupby(facts, lambda fact: isinstance(fact, _TRAFFIC)):
            if not is_traffic:
                with self.lock:
                    self._change_users(list(run))
            elif new := self._not_in_log([fact for fact in run if isinstance(fact, _TRAFFIC)]):
                self.count(self._as_slates(new), 0, len(new))

    def expected_labels(self, keys: np.ndarray) -> np.ndarray:
        """How many first labels an average item would have had from all the shows of each of these."""
        return _expected_labels(self.state.shared, keys)

    def erase(self, erasures: Erasures) -> None:
        """Forget these users' features, and what they did up to their erasures."""
        clocks = (
            np.array([self.boundary.reach_of(moment) for moment in erasures.values()], float) + tally.EPOCH
        )
        with self.lock:
            erase_users(self.state, self.layout.fixed, users := np.fromiter(erasures, np.int64), clocks)
            forget_users(self.state.quota, users)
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
        move_user(self.state, self.layout.fixed, ANONYMOUS, ANONYMOUS)
        retract_label(self.state, self.layout.fixed, ANONYMOUS, 0, 0.0, 0)
        self.expected_labels(np.empty(0, np.int64))
        self.label_states([])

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
        self.edition += 1

    def size_bytes(self) -> int:
        indices = sum(table.buckets.nbytes + table.chain.nbytes for table in self.state[:4])
        return indices + sum(array.nbytes for array in self.state.contents().values())

    def most_bytes(self) -> int:
        return sum(array.nbytes for part in self.state for array in part)

    def _change_users(self, facts: Sequence[Fact]) -> None:
        """Erasures that follow each other are made together, since each takes a pass over the quota."""
        erasures, fixed = {}, self.layout.fixed
        for fact in facts:
            if isinstance(fact, Erased):
                erasures[fact.user] = fact.moment
            elif isinstance(fact, Merged) and fact.user != ANONYMOUS:
                self.erase(erasures)
                move_user(self.state, fixed, fact.source, fact.user)
                erasures.clear()
            elif isinstance(fact, Retracted) and (bit := self._bit(fact.action)):
                key = int(keys_of(Strings.of([fact.item]))[0])
                retract_label(self.state, fixed, fact.user, key, fact.dated + tally.EPOCH, bit)
        self.erase(erasures)

    def _bit(self, action: str | None) -> int:
        """The bit of the label that an action sets, or 0."""
        labels = self.layout.labels
        name = labels[0] if action is None else action if action in labels else known_action(action, labels)
        return 1 << labels.index(name) if name else 0

    def _not_in_log(self, facts: Sequence[Shown | Labelled]) -> list[Shown | Labelled]:
        facts = [fact for fact in facts if isinstance(fact, Shown) or self._is_label(fact)]
        if all(fact.moment >= self.boundary.end + 1 for fact in facts):  # as nearly all are
            return facts
        new = [not self._is_marked(fact) for fact in facts]
        # A label may come long after its impression, and so after a log that has the impression was taken.
        early = {
            at: x
            for at, x in enumerate(facts)
            if isinstance(x, Labelled) and x.moment <= self.boundary.end and x.value is None
        }
        if early:
            for at, state in zip(early, self.label_states(list(early.values())).tolist(), strict=True):
                new[at] = new[at] if state == UNTOLD else state == LACKING
        return list(compress(facts, new))

    def label_states(self, labels: Sequence[Labelled]) -> np.ndarray:
        users, moments = (
            np.array([x.user for x in labels], np.int64),
            np.array([x.moment for x in labels], float),
        )
        bits = np.array([self._bit(x.action) for x in labels], np.int64)
        return label_states(self.state, users, moments, keys_of(Strings.of(x.item for x in labels)), bits)

    def _is_label(self, fact: Labelled) -> bool:
        return bool(self._bit(fact.action)) and (fact.context is not None or self.layout.counts_plain_events)

    def _is_marked(self, fact: Shown | Labelled) -> bool:
        if isinstance(fact, Shown):
            return self.boundary.holds(fact.user, fact.moment, min(fact.items, default=""), 0)
        return self.boundary.holds(fact.user, fact.moment, fact.item, self._bit(fact.action))

    def _as_slates(self, facts: Sequence[Shown | Labelled]) -> Slates:
        lists = [fact.items if isinstance(fact, Shown) else [fact.item] for fact in facts]
        ids, sizes = [item for items in lists for item in items], np.array(list(map(len, lists)))
        keys, rows = keys_of(strings := Strings.of(ids)), self._vocabulary.find(strings)
        kinds = np.array(list(map(_kind_of, facts)))
        # Anyone can name an id in an event. Only one that was shown may be proposed to others.
        if len(new := np.flatnonzero((rows == UNKNOWN) & (kinds == SHOW).repeat(sizes))):
            self._meet({int(keys[at]): ids[at] for at in new.tolist()})
        bits, amounts = self._outcomes(facts)
        searches = np.array([fact.search for fact in facts], np.int64)
        users, moments = (
            np.array([fact.user for fact in facts], np.int64),
            np.array([f.moment for f in facts], float),
        )
        no_context = self.layout.codes({})
        codes = np.array([self.layout.codes(x.context) if x.context else no_context for x in facts], np.int64)
        return Slates(
            users,
            moments,
            codes,
            kinds,
            offsets_of(sizes),
            keys,
            rows,
            bits.repeat(sizes),
            amounts.repeat(sizes, 0),
            searches,
        )

    def _outcomes(self, facts: Sequence[Shown | Labelled]) -> tuple[np.ndarray, np.ndarray]:
        """Each fact's labels and amounts, as `Slates` holds them."""
        bits = np.array([0 if isinstance(fact, Shown) else self._bit(fact.action) for fact in facts])
        scales = self.layout.fixed.amounts
        if not scales.any():
            return bits, np.zeros((len(facts), 0))
        own = bits[:, None] >> np.arange(len(scales)) & 1
        amounts = own * np.array([getattr(fact, "value", None) or 0.0 for fact in facts])[:, None]
        return (own * (amounts >= scales[:, THRESHOLD])) @ (1 << np.arange(len(scales))), amounts

    def _meet(self, newcomers: dict[int, str]) -> None:
        if len(self._newcomers) > MAX_NEWCOMERS:
            keys = np.fromiter(self._newcomers, np.int64)
            kept = keys[np.argsort(-_last_counted(self.state.shared, keys))[: MAX_NEWCOMERS // 2]]
            self._newcomers = {key: self._newcomers[key] for key in kept.tolist()}
        self._newcomers |= newcomers


def _kind_of(fact: Shown | Labelled) -> int:
    return SHOW if isinstance(fact, Shown) else PLAIN_EVENT if fact.context is None else LABEL


@cached_jit
def _expected_labels(shared: Table, keys: np.ndarray) -> np.ndarray:
    return np.array([tally.count(shared.rows[find(shared, key)], tally.EXPECTED, tally.EVER) for key in keys])


@cached_jit
def _last_counted(shared: Table, keys: np.ndarray) -> np.ndarray:
    return np.array([shared.rows[find(shared, key), UPDATED] for key in keys])
