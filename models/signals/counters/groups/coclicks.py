"""Whether those who chose what this user chose have chosen this item too."""

import math
from typing import Any

from .....kernels.jit import inlined, subroutine
from ..layout import Fixed, Layout
from ..state import EVERYTHING, PAIR_WINDOW, TOGETHER, State, pair_key
from ..table import Table, find
from ..tally import EVER, LABELS, count, lift, log_count
from .visit import Visit

_EVENTS, _MEMORY = 8, 0.8
_SUM, _FOLLOWS, _NEAREST, _LIFT = range(4)


def names(layout: Layout) -> list[str]:
    return ["together", "follows", "nearest", "lift"]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    pairs, events = state.pairs, min(len(visit.history), _EVENTS)
    windows = 1 + count(state.shared.rows[find(state.shared, EVERYTHING)], LABELS, EVER) / PAIR_WINDOW
    for candidate in range(len(out)):
        key, line = visit.keys[candidate], out[candidate]
        own, total, follows, nearest, sources, weight = _together(pairs, key, key), 0.0, 0.0, 0.0, 0.0, 1.0
        for index in range(events if own else 0):
            other = visit.history[index].key
            if other != key:
                both, theirs = _together(pairs, key, other), _together(pairs, other, other)
                total, sources, follows = (
                    total + both,
                    sources + theirs,
                    follows + weight * both / (theirs + 5),
                )
                nearest = max(nearest, both / math.sqrt((own + 5) * (theirs + 5)))
            weight *= _MEMORY
        line[_SUM], line[_FOLLOWS], line[_NEAREST] = log_count(total), log_count(100 * follows), nearest
        line[_LIFT] = lift(total, own * sources / windows)


@inlined
def _together(pairs: Table, first: int, second: int) -> float:
    return pairs.rows[find(pairs, pair_key(first, second)), TOGETHER]
