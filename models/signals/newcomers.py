"""What their own events teach a next-item version about the items that came after its training.

A new item's stored record counts the items that came before it, as `Neighbours` does. It names no user.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..requests.items import StoredItem
from .neighbours import CHANNELS, PAIR_DISTANCE, recency_weights

_SOURCES = 64  # for each new item
_NEIGHBOURS = 100  # for each source


def with_event(before: Sequence[str], stored: StoredItem) -> StoredItem:
    """before: the user's items before the event, newest first."""
    if stored.record is None:
        return stored
    events, sources = json.loads(stored.learned or "[0,{}]")
    for distance, item in enumerate(before[:PAIR_DISTANCE], 1):
        sources[item] = round(sources.get(item, 0) + 1 / distance, 3)
    if len(sources) > 2 * _SOURCES:
        sources = dict(sorted(sources.items(), key=lambda pair: -pair[1])[:_SOURCES])
    return stored._replace(learned=json.dumps([events + 1, sources], separators=(",", ":")))


class Learned(NamedTuple):
    events: int
    sources: dict[int, float]  # by the row of a trained item, how often it came before


class Lifts(NamedTuple):
    """Amounts to add to some rows' scores."""

    rows: np.ndarray  # rising
    amounts: np.ndarray

    def below(self, end: int) -> "Lifts | None":
        kept = self.rows < end
        return Lifts(self.rows[kept], self.amounts[kept]) if kept.any() else None

    def of(self, rows: np.ndarray) -> np.ndarray:
        places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, self.amounts[places], 0)


class Newcomers:
    """One thread at a time may update them. Any may read the lifts meanwhile."""

    def __init__(self, counts: np.ndarray, boost: Callable[[np.ndarray], np.ndarray]) -> None:
        """counts: [trained items], their events. boost: the blend's, from evidence to a score."""
        self._counts, self._boost = counts, boost
        self.learned: dict[int, Learned] = {}  # by row
        self._followers: defaultdict[int, set[int]] = defaultdict(set)
        self._neighbours: dict[int, Lifts] = {}  # by source, with strengths
        self._popularity: Lifts | None = None

    def update(self, learned: Mapping[int, Learned]) -> None:
        changed = set()
        for row, now in learned.items():
            for source in (before := self.learned.pop(row, Learned(0, {})).sources):
                self._followers[source].remove(row)
            for source in now.sources:
                self._followers[source].add(row)
            self.learned |= {row: now} if now.events else {}
            changed.update(before, now.sources)
        for source in changed:
            rows = sorted(self._followers[source])
            pairs = np.array([self.learned[row].sources[source] for row in rows])
            events = np.array([self.learned[row].events for row in rows])
            strengths = pairs / (self._counts[source] + pairs) ** 0.5 / events**0.25
            kept = np.argsort(-strengths, kind="stable")[:_NEIGHBOURS]
            self._neighbours[source] = Lifts(np.array(rows, np.int64)[kept], strengths[kept])
        rows = sorted(self.learned)
        self._popularity = (
            Lifts(np.array(rows), np.log1p([self.learned[x].events for x in rows])) if rows else None
        )

    def lifts(self, history: np.ndarray) -> Lifts | None:
        """How much a history raises new items' scores. Its rows are oldest first."""
        if not self.learned:
            return None
        if not len(history):
            return self._popularity
        weights, newest = recency_weights(len(history)), history[::-1]
        lists = map(self._neighbours.get, newest[: len(weights)].tolist())
        found = [(own, weights[age]) for age, own in enumerate(lists) if own and len(own.rows)]
        if not found:
            return None
        rows, places = np.unique(np.concatenate([own.rows for own, _ in found]), return_inverse=True)
        evidence = np.zeros((len(rows), len(CHANNELS)), np.float32)
        np.add.at(evidence[:, :2], places, np.concatenate([np.outer(own.amounts, x) for own, x in found]))
        return Lifts(rows, self._boost(evidence))
