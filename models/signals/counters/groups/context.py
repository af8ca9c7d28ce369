"""The request's context, and how everything, this user and this item have fared in it."""

import math
from typing import Any

from .....kernels.jit import subroutine
from ..layout import CROSSED_COLUMNS, Fixed, Layout
from ..state import EVERYTHING, State, context_key
from ..table import find
from ..tally import EVER, LONG, SHORT, SHOWS, count, decay_of, lift, lift_of, log_count
from .visit import Visit, put, share

_DAY = 86_400


def names(layout: Layout) -> list[str]:
    listed = ["time of day, sine", "time of day, cosine", "lift of all"]
    for column, indicators in zip(layout.context, layout.fixed.indicators, strict=True):
        listed += [f"{column.name} is {value}" for value in column.values[:indicators]] or [column.name]
        listed += [
            f"{column.name}, {kind}" for kind in ("usual rate", *(f"lift of {x}" for x in layout.labels))
        ]
    for whose in "user", "item":
        for column in layout.context[:CROSSED_COLUMNS]:
            kinds = "shows", *(f"lift of {label}" for label in layout.labels)
            listed += [f"{whose} in {column.name}, {kind}" for kind in kinds]
    return listed


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    shared, ratios, codes, line = state.shared, fixed.label_ratios, visit.codes, out[0]
    angle, row = 2 * math.pi * (visit.moment % _DAY) / _DAY, shared.rows[find(shared, EVERYTHING)]
    at = put(line, put(line, 0, math.sin(angle)), math.cos(angle))
    at = put(line, at, lift_of(row, SHORT, decay_of(row, fixed.rates, SHORT, visit.now), 0, ratios))
    for column in range(len(codes)):
        for code in range(1, fixed.indicators[column] + 1):
            at = put(line, at, codes[column] == code)
        if not fixed.indicators[column]:
            at = put(line, at, codes[column])
        at = put(line, at, math.log(fixed.by_context[column, codes[column]]))
        row = shared.rows[find(shared, context_key(EVERYTHING, column, codes[column]))]
        for label in range(len(ratios)):
            at = put(line, at, lift_of(row, LONG, decay_of(row, fixed.rates, LONG, visit.now), label, ratios))
    crossed = min(len(codes), CROSSED_COLUMNS)
    for column in range(crossed):
        at = _user_in_context(line, at, visit.shows, column, codes[column], ratios)
    share(out, at)

    for candidate in range(len(out)):
        line, own = out[candidate], at
        for column in range(crossed):
            row = shared.rows[find(shared, context_key(visit.keys[candidate], column, codes[column]))]
            own = put(line, own, log_count(count(row, SHOWS, EVER)))
            for label in range(len(ratios)):
                own = put(line, own, lift_of(row, EVER, 1.0, label, ratios))


@subroutine
def _user_in_context(line: Any, at: int, shows: Any, column: int, code: int, ratios: Any) -> int:
    for label in range(len(ratios)):
        times, labelled, expected = 0, 0, 0.0
        for index in range(len(shows)):
            show = shows[index]
            if show.context >> 16 * column & 0xFFFF == code:
                times, labelled, expected = (
                    times + 1,
                    labelled + (show.labels >> label & 1),
                    expected + show.expected,
                )
        if label == 0:
            at = put(line, at, log_count(times))
        at = put(line, at, lift(labelled, expected * ratios[label]))
    return at
