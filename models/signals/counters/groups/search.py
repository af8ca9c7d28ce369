"""How this item, and items with its attributes, have fared for this very query."""

from typing import Any

from .....kernels.jit import subroutine
from ..layout import Fixed, Layout
from ..state import EVERYTHING, State, tag_key, tag_span
from ..table import find, mix
from ..tally import EVER, SHOWS, count, lift_of, log_count
from .visit import Visit, put


def names(layout: Layout) -> list[str]:
    own = ["shows", "item's shows", *(f"item's lift of {label}" for label in layout.labels)]
    return own + [f"{name}, {kind}" for name in layout.attributes for kind in ("shows", "lift")]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    shared, ratios = state.shared, fixed.label_ratios
    searches = log_count(count(shared.rows[find(shared, mix(visit.search, EVERYTHING))], SHOWS, EVER))
    for candidate in range(len(out) if visit.search and searches else 0):
        line, row = out[candidate], shared.rows[find(shared, mix(visit.search, visit.keys[candidate]))]
        at = put(line, put(line, 0, searches), log_count(count(row, SHOWS, EVER)))
        for label in range(len(ratios)):
            at = put(line, at, lift_of(row, EVER, 1.0, label, ratios))
        first, last = tag_span(fixed, visit.rows[candidate])
        for index in range(first, last):
            tag = fixed.tags[index]
            row = shared.rows[find(shared, mix(visit.search, tag_key(tag)))]
            shows, own = log_count(count(row, SHOWS, EVER)), at + 2 * int(fixed.tag_columns[tag])
            # Of an attribute's several values, the one that was shown most speaks for it.
            if shows > line[own]:
                line[own], line[own + 1] = shows, lift_of(row, EVER, 1.0, 0, ratios)
