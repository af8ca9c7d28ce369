"""What sells this hour rises, and what has stopped selling sinks, with no retraining.

If only the items' shares have changed since training, Bayes' rule moves each score by the log of the ratio.
"""

from __future__ import annotations

import math
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from ....kernels.jit import cached_jit
from ...arrays import Arrays, prefixed, require_kinds, under
from ...catalogue.vocabulary import UNKNOWN, Vocabulary
from ...feed import Erased, Erasures, Fact, Labelled
from ..boundary import Boundary
from ..clock import TrafficClock
from ..counters.quota import allowed_events, empty_quota, forget_users
from ..decay import UPDATED, add_count, share_left
from ..events import LaterEvents
from ..following import Following, LiveCounts
from ..source import Candidates, Request, Saved, Serving, Source

HALF_LIVES = 3_600, 86_400, 30 * 86_400
SMOOTHING = np.array([1.0, 2.0, 5.0])  # added to each count, lest one event make a rare item leap
_RATES = np.log(2) / np.array(HALF_LIVES)
_COUNTS = UPDATED + 1  # the column at which a tally's counts start
_NEVER = -1e18
_LATEST = 1_000


@dataclass(frozen=True)
class Trend(Source):
    """An item's level is 1, plus its events in training, plus its weighted live counts."""

    weights: np.ndarray  # [half-lives]
    power: float  # the signal is this times the log of the level's ratio since training
    tallies: np.ndarray  # [items, 1 + half-lives], at the end of the log, in traffic time
    clock: TrafficClock  # likewise
    boundary: Boundary
    token: str
    live: TrendCounters | None = None  # once it is opened

    @property
    def signals(self) -> tuple[str, ...]:
        return ("change since training",)

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        if self.live:
            out[:, column] = self.live.lifts(batch.rows)

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        return self.live and (self.live.every_lift() if rows is None else self.live.lifts(rows))

    def overlooked(self) -> np.ndarray | None:
        return self.live and self.live.latest()

    def opened(self, version: Serving) -> Self:
        return replace(self, live=TrendCounters(self, version))

    @property
    def following(self) -> Following | None:
        return self.live and Following(self.live, self.snapshot, self.boundary, self.token)

    @property
    def snapshot(self) -> dict[str, np.ndarray]:
        return {"tallies": self.tallies} | prefixed("clock", self.clock.contents())

    def continued(self, name: str, events: LaterEvents) -> Self:
        tallies = no_tallies(events.catalogue_size)
        tallies[: len(self.tallies)] = self.tallies
        clock = _clock_in(self.snapshot)
        count_events(tallies, events.items, clock.advance(events.moments))
        clock.settle()
        return replace(self, tallies=tallies, clock=clock, boundary=events.boundary, token=uuid.uuid4().hex)

    def save(self) -> Saved:
        fields = {"weights": self.weights.tolist(), "power": self.power, "token": self.token}
        fields["boundary"] = self.boundary.start, self.boundary.end
        return Saved(fields, self.snapshot | {"marks": self.boundary.marks})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        fields, arrays = saved
        require_kinds(arrays, {"marks": (np.int64, 1)})
        _require_sound(arrays["tallies"], len(vocabulary))
        weights, power = np.array(fields["weights"], np.float64), float(fields["power"])
        if weights.shape != _RATES.shape or not 0 <= weights.min() <= weights.sum() + abs(power) < np.inf:
            raise ValueError("its trend is damaged")
        start, end = map(float, fields["boundary"])
        return cls(
            weights,
            power,
            arrays["tallies"],
            _clock_in(arrays),
            Boundary(start, end, arrays["marks"]),
            fields["token"],
        )


class TrendCounters(LiveCounts):
    def __init__(self, trend: Trend, version: Serving) -> None:
        self._trend, self._version = trend, version
        self._counts = version.retriever.popularity.counts
        self._fitted = trend.weights, 1 + float(trend.weights @ SMOOTHING), trend.power
        self.restore(trend.snapshot)
        self._trained = np.zeros(len(self._counts), np.float32)
        self._trained = self.lifts(np.arange(len(self._counts)))
        self._every: tuple[object, np.ndarray] = None, self._trained

    def lifts(self, rows: np.ndarray) -> np.ndarray:
        """What to add to these rows' scores. It is zero until an event is counted, and for a new item."""
        return _lifts(self._tallies, self._counts, self._trained, *self._fitted, self._newest, rows)

    def every_lift(self) -> np.ndarray:
        """[items], kept until the counts change."""
        if self._every[0] is not (edition := self._edition):
            self._every = edition, self.lifts(np.arange(len(self._counts)))
        return self._every[1]

    def latest(self) -> np.ndarray:
        """The rows of the newest events."""
        return np.array(self._latest.copy(), np.int64)

    def count(self, rows: np.ndarray, moments: np.ndarray) -> None:
        count_events(self._tallies, rows, times := self._clock.advance(moments))
        self._latest.extend(rows[-_LATEST:].tolist())
        self._newest, self._edition = float(times.max(initial=self._newest)), object()

    def follow(self, facts: Sequence[Fact]) -> None:
        for erasing, run in groupby(facts, lambda fact: isinstance(fact, Erased)):
            if erasing:
                self.erase({fact.user: fact.moment for fact in run})
            else:
                self._count_new(run)

    def _count_new(self, facts: Iterable[Fact]) -> None:
        """The events that the training log did not have."""
        holds = self._trend.boundary.holds
        events = [x for x in facts if isinstance(x, Labelled) and self._version.is_wanted(x.action)]
        if new := [x for x in events if not holds(x.user, x.moment, x.item, 1)]:
            rows = self._version.vocabulary.rows([x.item for x in new])
            moments = np.array([x.moment for x in new], np.float64)
            users = np.array([x.user for x in new], np.int64)
            actions = np.array([self._version.action_number(x.action) for x in new], np.int64)
            plain = np.array([x.context is None for x in new])
            columns = [column[rows != UNKNOWN] for column in (users, rows, actions, moments, plain)]
            allowed = allowed_events(self._quota, *columns)
            self.count(columns[1][allowed], columns[3][allowed])

    def erase(self, erasures: Erasures) -> None:
        forget_users(self._quota, np.fromiter(erasures, np.int64))

    def compile(self) -> None:
        rows, moments = np.empty(0, np.int64), np.empty(0)
        allowed_events(self._quota, rows, rows, rows, moments, np.empty(0, bool))
        self.count(rows, moments)
        self.erase({})

    def contents(self) -> dict[str, np.ndarray]:
        clock, quota = prefixed("clock", self._clock.contents()), prefixed("quota", self._quota.contents())
        return {"tallies": self._tallies} | clock | quota

    def restore(self, contents: Arrays) -> None:
        _require_sound(tallies := contents["tallies"].copy(), len(self._counts))
        self._tallies, self._newest, self._edition = tallies, float(tallies[:, UPDATED].max()), object()
        self._clock, self._quota = _clock_in(contents), empty_quota()
        if saved := under("quota", contents):
            self._quota.fill(**saved)
        self._latest = deque[int](maxlen=_LATEST)

    def size_bytes(self) -> int:
        return sum(array.nbytes for array in self.contents().values()) + 2 * self._trained.nbytes


def no_tallies(items: int) -> np.ndarray:
    return np.pad(np.full((items, 1), _NEVER), ((0, 0), (0, len(HALF_LIVES))))


def _clock_in(contents: Arrays) -> TrafficClock:
    """A copy. A store may hold a checkpoint from before there was a clock."""
    clock = TrafficClock.new()
    if saved := under("clock", contents):
        clock.fill(**saved)
    clock.start_at(float(contents["tallies"][:, UPDATED].max()))
    return clock


def _require_sound(tallies: np.ndarray, items: int) -> None:
    shaped = (tallies.dtype, tallies.shape) == (np.float64, (items, _COUNTS + len(HALF_LIVES)))
    if not (shaped and np.isfinite(tallies.sum()) and tallies[:, _COUNTS:].min() >= 0):
        raise ValueError("its trend is damaged")


@cached_jit
def count_events(tallies: np.ndarray, rows: np.ndarray, times: np.ndarray) -> None:
    for index in range(len(rows)):
        add_count(tallies[rows[index]], _COUNTS, _RATES, times[index], 0, 1.0)


def counts_at(tallies: np.ndarray, rows: np.ndarray, now: float) -> np.ndarray:
    """[..., half-lives] for rows [...]."""
    return tallies[rows, _COUNTS:] * np.exp(np.minimum(0, tallies[rows, :_COUNTS] - now) * _RATES)


@cached_jit
def _lifts(
    tallies: np.ndarray,
    counts: np.ndarray,
    trained: np.ndarray,
    weights: np.ndarray,
    least: float,
    power: float,
    now: float,
    rows: np.ndarray,
) -> np.ndarray:
    lifts = np.zeros(len(rows), np.float32)
    for index in range(len(rows)):
        row = rows[index]
        if row < len(counts):
            level = least + counts[row]
            for scale in range(len(_RATES)):
                left = share_left(tallies[row, UPDATED], _RATES[scale], now)
                level += weights[scale] * tallies[row, _COUNTS + scale] * left
            lifts[index] = np.float32(power * math.log(level)) - trained[row]
    return lifts
