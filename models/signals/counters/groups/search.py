"""How this item, and items with its attributes, have fared for this very query."""

from typing import Any

from .....kernels.jit import subroutine
from ..layout import Fixed, Layout
from ..state import EVERYTHING, State, tag_key, tag_span
from ..table import ABSENT, find, mix
from ..tally import EVER, SHOWS, count, lift_of, log_count
from .visit import Visit, put

_SEARCHES, _OF_ITEM = range(2)  # the first columns


def names(layout: Layout) -> list[str]:
    own = ["shows", "item's shows", *(f"item's lift of {label}" for label in layout.labels)]
    return own + [f"{name}, {kind}" for name in layout.attributes for kind in ("shows", "lift")]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    shared, ratios = state.shared, fixed.label_ratios
    searches = log_count(count(shared.rows[find(shared, mix(visit.search, EVERYTHING))], SHOWS, EVER))
    for candidate in range(len(out) if visit.search and searches else 0):
        line, slot = out[candidate], find(shared, mix(visit.search, visit.keys[candidate]))
        line[_SEARCHES] = searches
        if slot != ABSENT:  # most pairs were never shown, and their signals stay zero
            at = put(line, _OF_ITEM, log_count(count(shared.rows[slot], SHOWS, EVER)))
            for label in range(len(ratios)):
                at = put(line, at, lift_of(shared.rows[slot], EVER, 1.0, label, ratios))
        first, last = tag_span(fixed, visit.rows[candidate])
        for index in range(first, last):
            tag = fixed.tags[index]
            slot = find(shared, mix(visit.search, tag_key(tag)))
            if slot == ABSENT:
                continue
            row, own = shared.rows[slot], _OF_ITEM + 1 + len(ratios) + 2 * int(fixed.tag_columns[tag])
            shows = log_count(count(row, SHOWS, EVER))
            # Of an attribute's several values, the one that was shown most speaks for it.
            if shows > line[own]:
                line[own], line[own + 1] = shows, lift_of(row, EVER, 1.0, 0, ratios)
