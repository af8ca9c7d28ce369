"""Whether this user has met this very item before, and what they did with it."""

from typing import Any

from .....kernels.jit import subroutine
from ...clock import traffic_time
from ..layout import Fixed, Layout
from ..state import State
from ..tally import log_age, log_count
from .visit import Visit, put


def names(layout: Layout) -> list[str]:
    return ["shows", "expected", "since shown", "labels", "since labelled"]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    for candidate in range(len(out)):
        key, line = visit.keys[candidate], out[candidate]
        shows, expected, shown = _meetings(visit.shows, key)
        labels, _, labelled = _meetings(visit.history, key)
        at = put(line, 0, log_count(shows))
        at = put(line, at, log_count(expected))
        at = put(line, at, log_age(traffic_time(state.clock, shown), visit.now))
        at = put(line, at, log_count(labels))
        put(line, at, log_age(traffic_time(state.clock, labelled), visit.now))


@subroutine
def _meetings(entries: Any, key: int) -> tuple[int, float, float]:
    """How many, what was expected of them, and the clock of the last."""
    times, expected, last = 0, 0.0, 0.0
    for index in range(len(entries)):
        if entries[index].key == key:
            times, expected, last = (
                times + 1,
                expected + entries[index].expected,
                max(last, entries[index].clock),
            )
    return times, expected, last
