"""The time by which counts fade. It runs while there is traffic, and stands almost still in a silence.

Traffic comes in runs, with silences between them. A moment's traffic time is the moment itself, less all
that was skipped of the silences before it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined, subroutine

LONGEST_PAUSE, USUAL_PAUSE = range(2)  # a longer pause is a silence, and counts as a usual one
_START, _END, _SKIPPED, _FACTS = range(4)
_MOST_RUNS = 64
_SETTLED = 100  # facts, after which a run is surely traffic and not a stray date
_DAY = 86_400
_PAUSES = 600, 2 * _DAY  # the least and the most that the longest pause may be
UNKNOWN_PACE = _PAUSES[1], 0.0


def pace_of(moments: np.ndarray) -> tuple[float, float]:
    """A log's longest and usual pause."""
    if not len(pauses := np.diff(np.unique(moments))):
        return UNKNOWN_PACE
    usual, rare = np.quantile(pauses, [0.5, 0.999]).tolist()
    return max(usual, float(np.clip(2 * rare, *_PAUSES))), usual


class TrafficClock(NamedTuple):
    pace: np.ndarray  # [2]
    runs: np.ndarray  # [_MOST_RUNS, 4], oldest first
    size: np.ndarray  # [1], how many there are

    @staticmethod
    def new(pace: tuple[float, float] = UNKNOWN_PACE) -> TrafficClock:
        return TrafficClock(np.array(pace, float), np.zeros((_MOST_RUNS, _FACTS + 1)), np.zeros(1, np.int64))

    def contents(self) -> dict[str, np.ndarray]:
        return self._asdict()

    def fill(self, pace: np.ndarray, runs: np.ndarray, size: np.ndarray) -> None:
        """A new clock, from `contents`."""
        self.pace[:], self.runs[:], self.size[:] = pace, runs, size
        if not (0 <= self.size[0] <= _MOST_RUNS and np.isfinite(self.runs.sum() + self.pace.sum())):
            raise ValueError("its counters are damaged")

    def advance(self, moments: np.ndarray) -> np.ndarray:
        """Takes in facts at these moments, and returns their traffic times."""
        return _advance(self, moments)

    def settle(self) -> None:
        """Mark the newest run of traffic as real, as it is at the end of a log."""
        self.runs[self.size[0] - 1, _FACTS] += _SETTLED

    def start_at(self, moment: float) -> None:
        """For counts that were saved without a clock, and whose newest has this moment."""
        if not self.size[0]:
            self.advance(np.array([moment], float))
            self.settle()

    @property
    def newest(self) -> float:
        """The moment of the newest traffic. A few facts after a silence do not move it."""
        return _newest(self)


@subroutine
def traffic_time(clock: TrafficClock, moment: float) -> float:
    run = clock.runs[max(0, _run_before(clock, moment))]
    is_silent = clock.size[0] and moment - run[_END] > clock.pace[LONGEST_PAUSE]
    return (run[_END] + clock.pace[USUAL_PAUSE] if is_silent else moment) - run[_SKIPPED]


@subroutine
def tick(clock: TrafficClock, moment: float) -> None:
    """Take in a fact."""
    runs, at = clock.runs, _run_before(clock, moment)
    if at >= 0 and moment <= runs[at, _END]:
        runs[at, _FACTS] += 1
        return
    if clock.size[0] and (at < 0 or _last_settled(clock) > at):
        return  # it came late, and must not fade what has been counted since
    if at < 0 or _skipped(clock, moment - runs[at, _END]):
        if at == 0 and clock.size[0] == _MOST_RUNS:
            return
        at = _insert(clock, at + 1, moment)
    runs[at, _END] = moment
    runs[at, _FACTS] += 1
    for later in range(max(1, at), clock.size[0]):
        pause = runs[later, _START] - runs[later - 1, _END]
        runs[later, _SKIPPED] = runs[later - 1, _SKIPPED] + _skipped(clock, pause)


@inlined
def _skipped(clock: TrafficClock, pause: float) -> float:
    return pause - clock.pace[USUAL_PAUSE] if pause > clock.pace[LONGEST_PAUSE] else 0.0


@subroutine
def _run_before(clock: TrafficClock, moment: float) -> int:
    """The last that starts no later, or -1."""
    at = clock.size[0] - 1
    while at >= 0 and clock.runs[at, _START] > moment:
        at -= 1
    return at


@subroutine
def _last_settled(clock: TrafficClock) -> int:
    at = clock.size[0] - 1
    while at >= 0 and clock.runs[at, _FACTS] < _SETTLED:
        at -= 1
    return at


@subroutine
def _insert(clock: TrafficClock, at: int, moment: float) -> int:
    """A run with no facts. Returns its place. When there is no room, the first two become one."""
    runs = clock.runs
    if clock.size[0] == _MOST_RUNS:
        runs[1, _START], runs[1, _FACTS] = runs[0, _START], runs[0, _FACTS] + runs[1, _FACTS]
        for run in range(_MOST_RUNS - 1):
            _copy(runs, run + 1, run)
        clock.size[0], at = _MOST_RUNS - 1, at - 1
    for run in range(clock.size[0], at, -1):
        _copy(runs, run - 1, run)
    runs[at, _START], runs[at, _FACTS] = moment, 0
    clock.size[0] += 1
    return at


@inlined
def _copy(runs: np.ndarray, source: int, target: int) -> None:
    for column in range(runs.shape[1]):
        runs[target, column] = runs[source, column]


@cached_jit
def _advance(clock: TrafficClock, moments: np.ndarray) -> np.ndarray:
    times = np.empty(len(moments))
    for at in range(len(moments)):
        times[at] = traffic_time(clock, moments[at])
        tick(clock, moments[at])
    return times


@cached_jit
def _newest(clock: TrafficClock) -> float:
    settled = _last_settled(clock)
    return clock.runs[settled if settled >= 0 else max(0, clock.size[0] - 1), _END]


@cached_jit
def time_at(clock: TrafficClock, moment: float) -> float:
    """`traffic_time`, for Python."""
    return traffic_time(clock, moment)
