"""How items that share an attribute with this one have fared, with everyone and with this user.

An item with several values of one attribute gets their mean.
"""

from typing import Any

import numpy as np

from .....kernels.jit import cached_jit, subroutine
from ..layout import Fixed, Layout
from ..state import State, tag_key, tag_span
from ..table import find
from ..tally import EVER, LONG, SHOWS, count, decay_of, lift, lift_of, log_count
from .visit import Visit, put

_LABELLED, _EXPECTED, _SHARE, _RECENT_SHARE = range(4)  # in the scratch, for each tag
_MEMORY = 0.7
OF_USER = "user's lift", "user's expected", "share of history", "share of recent history"


def names(layout: Layout) -> list[str]:
    kinds = "values", "shows", "recent lift", *(f"lift of {label}" for label in layout.labels), *OF_USER
    return [f"{attribute}, {kind}" for attribute in layout.attributes for kind in kinds]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    ratios, user, each = fixed.label_ratios, visit.scratch, 7 + len(fixed.label_ratios)
    _sum_by_tag(user, fixed, visit, True)
    for candidate in range(len(out)):
        line = out[candidate]
        first, last = tag_span(fixed, visit.rows[candidate])
        for index in range(first, last):
            tag = fixed.tags[index]
            row, start = (
                state.shared.rows[find(state.shared, tag_key(tag))],
                each * int(fixed.tag_columns[tag]),
            )
            line[start] += 1
            weight, decay = 1 / line[start], decay_of(row, fixed.rates, LONG, visit.now)
            at = _average(line, start + 1, weight, log_count(count(row, SHOWS, EVER)))
            at = _average(line, at, weight, lift_of(row, LONG, decay, 0, ratios))
            for label in range(len(ratios)):
                at = _average(line, at, weight, lift_of(row, EVER, 1.0, label, ratios))
            at = _average(line, at, weight, lift(user[tag, _LABELLED], user[tag, _EXPECTED]))
            at = _average(line, at, weight, log_count(user[tag, _EXPECTED]))
            at = _average(line, at, weight, user[tag, _SHARE])
            _average(line, at, weight, user[tag, _RECENT_SHARE])
    _sum_by_tag(user, fixed, visit, False)


@cached_jit
def tastes(fixed: Fixed, visit: Visit, weights: np.ndarray) -> np.ndarray:
    """[tags]: a weighted sum of each tag's signals OF_USER. weights: [attributes * signals]."""
    found, user = np.zeros(len(fixed.tag_columns), np.float32), visit.scratch
    _sum_by_tag(user, fixed, visit, True)
    for entries in visit.shows, visit.history:
        for index in range(len(entries)):
            first, last = tag_span(fixed, entries[index].row)
            for tag in fixed.tags[first:last]:
                at = len(OF_USER) * fixed.tag_columns[tag]
                found[tag] = found[tag] or (
                    weights[at] * lift(user[tag, _LABELLED], user[tag, _EXPECTED])
                    + weights[at + 1] * log_count(user[tag, _EXPECTED])
                    + weights[at + 2] * user[tag, _SHARE]
                    + weights[at + 3] * user[tag, _RECENT_SHARE]
                )
    _sum_by_tag(user, fixed, visit, False)
    return found


@subroutine
def _average(line: Any, at: int, weight: float, value: float) -> int:
    return put(line, at, line[at] + weight * (value - line[at]))


@subroutine
def _sum_by_tag(sums: Any, fixed: Fixed, visit: Visit, adding: bool) -> None:
    """Sum the user's shows and labels by tag. If not `adding`, put the same sums back to zero."""
    for index in range(len(visit.shows)):
        show = visit.shows[index]
        first, last = tag_span(fixed, show.row)
        for tag in fixed.tags[first:last]:
            sums[tag, _LABELLED] = adding * (sums[tag, _LABELLED] + (show.labels & 1))
            sums[tag, _EXPECTED] = adding * (sums[tag, _EXPECTED] + show.expected)
    weight = 1 - _MEMORY
    for index in range(len(visit.history)):
        first, last = tag_span(fixed, visit.history[index].row)
        for tag in fixed.tags[first:last]:
            sums[tag, _SHARE] = adding * (sums[tag, _SHARE] + 1 / (len(visit.history) + 2))
            sums[tag, _RECENT_SHARE] = adding * (sums[tag, _RECENT_SHARE] + weight)
        weight *= _MEMORY
