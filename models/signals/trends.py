"""Live counts for a next-item version: what sells this hour rises, and what has stopped selling sinks.

If only the items' shares have changed since training, Bayes' rule moves each score by the log of the ratio.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined
from ..catalogue.vocabulary import UNKNOWN, Vocabulary
from ..feed import Erasures, Fact, Labelled
from .counters.boundary import Boundary

HALF_LIVES = 3_600, 86_400, 30 * 86_400
_RATES = tuple(math.log(2) / seconds for seconds in HALF_LIVES)
SMOOTHING = np.array([1.0, 2.0, 5.0])  # added to each count, lest one event make a rare item leap
_LATEST = 1_000


class Trend(NamedTuple):
    """What a version keeps. An item's level is 1, plus its events in training, plus its weighted counts."""

    weights: np.ndarray  # [half-lives]
    power: float  # the score moves by this times the log of the level's ratio
    tallies: np.ndarray  # [items, 1 + half-lives]: an item's last moment, and its decayed counts then
    boundary: Boundary
    token: str  # tells this version from every other

    @property
    def snapshot(self) -> dict[str, np.ndarray]:
        return {"tallies": self.tallies}

    def check(self, items: int) -> None:
        _require_sound(self.tallies, items)
        if (
            self.weights.shape != (len(HALF_LIVES),)
            or not 0 <= self.weights.min() <= self.weights.sum() + abs(self.power) < np.inf
        ):
            raise ValueError("its trend is damaged")


class TrendCounters:
    """One thread at a time may change them. Any number may read meanwhile."""

    def __init__(
        self, trend: Trend, counts: np.ndarray, vocabulary: Vocabulary, wanted: Callable[[str | None], bool]
    ) -> None:
        """counts: [items], in training. `wanted` says whether an event with that action counts."""
        self._trend, self._counts, self._vocabulary, self._wanted = trend, counts, vocabulary, wanted
        self._fitted = trend.weights, 1 + float(trend.weights @ SMOOTHING), trend.power
        self.restore(trend.snapshot)
        self._trained = np.zeros(len(counts), np.float32)
        self._trained = self.lifts(np.arange(len(counts)))
        self._every: tuple[object, np.ndarray] = None, self._trained

    def lifts(self, rows: np.ndarray) -> np.ndarray:
        """What to add to their scores. It is zero until an event is counted, and for a new item."""
        return _lifts(self._tallies, self._counts, self._trained, *self._fitted, self._newest, rows)

    def every_lift(self) -> np.ndarray:
        """[items], kept until the counts change."""
        if self._every[0] is not (edition := self._edition):
            self._every = edition, self.lifts(np.arange(len(self._counts)))
        return self._every[1]

    def latest(self) -> np.ndarray:
        """The rows of the newest events, which an index from training would overlook."""
        return np.array(self._latest.copy(), np.int64)

    def count(self, rows: np.ndarray, moments: np.ndarray) -> None:
        count_events(self._tallies, rows, moments)
        self._latest.extend(rows[-_LATEST:].tolist())
        self._newest, self._edition = float(moments.max(initial=self._newest)), object()

    def follow(self, facts: Iterable[Fact]) -> None:
        """Count the events that the training log did not have."""
        holds = self._trend.boundary.holds
        events = [x for x in facts if isinstance(x, Labelled) and self._wanted(x.action)]
        if new := [x for x in events if not holds(x.user, x.moment, x.item, 1)]:
            rows, moments = self._vocabulary.rows([x.item for x in new]), np.array([x.moment for x in new])
            self.count(rows[rows != UNKNOWN], moments[rows != UNKNOWN].astype(np.float64))

    def erase(self, erasures: Erasures) -> None:
        """No count is a user's own."""

    def erase_features(self, erasures: Erasures) -> None:
        """It has none."""

    def compile(self) -> None:
        self.count(np.empty(0, np.int64), np.empty(0))

    def contents(self) -> dict[str, np.ndarray]:
        return {"tallies": self._tallies}

    def restore(self, contents: Mapping[str, np.ndarray]) -> None:
        _require_sound(tallies := contents["tallies"].copy(), len(self._counts))
        self._tallies, self._newest, self._edition = tallies, float(tallies[:, 0].max()), object()
        self._latest = deque[int](maxlen=_LATEST)

    def size_bytes(self) -> int:
        return self._tallies.nbytes + 2 * self._trained.nbytes


def no_tallies(items: int) -> np.ndarray:
    return np.pad(np.full((items, 1), -1e18), ((0, 0), (0, len(HALF_LIVES))))


def _require_sound(tallies: np.ndarray, items: int) -> None:
    shaped = (tallies.dtype, tallies.shape) == (np.float64, (items, 1 + len(HALF_LIVES)))
    if not (shaped and np.isfinite(tallies.sum()) and tallies[:, 1:].min() >= 0):
        raise ValueError("its trend is damaged")


@inlined
def _decayed(tallies: Any, row: int, scale: int, now: float) -> float:
    return tallies[row, 1 + scale] * math.exp(_RATES[scale] * min(0.0, tallies[row, 0] - now))


@cached_jit
def count_events(tallies: Any, rows: Any, moments: Any) -> None:
    """The result is the same in any order."""
    for index in range(len(rows)):
        row, now = rows[index], max(moments[index], tallies[rows[index], 0])
        for scale in range(len(_RATES)):
            added = math.exp(_RATES[scale] * (moments[index] - now))
            tallies[row, 1 + scale] = _decayed(tallies, row, scale, now) + added
        tallies[row, 0] = now


def counts_at(tallies: np.ndarray, rows: np.ndarray, now: float) -> np.ndarray:
    """[..., half-lives] for rows [...]."""
    return tallies[rows, 1:] * np.exp(np.minimum(0, tallies[rows, :1] - now) * _RATES)


@cached_jit
def _lifts(
    tallies: Any, counts: Any, trained: Any, weights: Any, least: float, power: float, now: float, rows: Any
) -> Any:
    lifts = np.zeros(len(rows), np.float32)
    for index in range(len(rows)):
        row = rows[index]
        if row < len(counts):
            level = least + counts[row]
            for scale in range(len(_RATES)):
                level += weights[scale] * _decayed(tallies, row, scale, now)
            lifts[index] = np.float32(power * math.log(level)) - trained[row]
    return lifts
