"""How ready the user has been to act, whatever the item."""

import math
from typing import Any

from .....kernels.jit import subroutine
from ....catalogue.vocabulary import UNKNOWN
from .. import tally
from ..layout import Fixed, Layout
from ..state import State
from ..table import Table, find
from ..tally import EVER, SCALES, SHORT, SHOWS, count, decay_of, lift, lift_of, log_age, log_count
from .visit import Visit, put, share

_MEMORIES = (0.0, 0.7, 0.93)  # what is left of a slate's weight with each later one
_RATED_SHOWS = 64
_PRIOR_ROWS = 4


def names(layout: Layout) -> list[str]:
    by_scale = [f"{kind} {scale}" for scale in range(SCALES) for kind in ("shows", "lift")]
    others = [f"lift of {label} {scale}" for label in layout.labels[1:] for scale in (SHORT, EVER)]
    newest = [f"newest lift of {label} {memory}" for memory in _MEMORIES for label in layout.labels]
    return [*by_scale, *others, *newest, "surprise", "age", "since shown", "since labelled"]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    own, now, ratios = state.users.rows[find(state.users, visit.user)], visit.now, fixed.label_ratios
    line, at = out[0], 0
    for scale in range(SCALES):
        decay = decay_of(own, fixed.rates, scale, now)
        at = put(line, at, log_count(decay * count(own, SHOWS, scale)))
        at = put(line, at, lift_of(own, scale, decay, 0, ratios))
    for label in range(1, len(ratios)):
        at = put(line, at, lift_of(own, SHORT, decay_of(own, fixed.rates, SHORT, now), label, ratios))
        at = put(line, at, lift_of(own, EVER, 1.0, label, ratios))
    for memory in _MEMORIES:
        for label in range(len(ratios)):
            at = put(line, at, _newest_lift(visit.shows, memory, label, ratios[label]))
    at = put(line, at, _surprise(visit.shows[:_RATED_SHOWS], state.shared))
    at = put(line, at, log_age(own[tally.FIRST_SEEN] or now, now))
    at = put(line, at, log_age(own[tally.LAST_SHOWN], now))
    share(out, put(line, at, log_age(own[tally.LAST_LABELLED], now)))


@subroutine
def _newest_lift(shows: Any, memory: float, label: int, ratio: float) -> float:
    weight, labelled, expected = 1.0, 0.0, 0.0
    for index in range(len(shows)):
        if index and shows[index].clock != shows[index - 1].clock:
            weight *= memory
        if weight < 0.01:
            break
        labelled += weight * (shows[index].labels >> label & 1)
        expected += weight * shows[index].expected
    return lift(labelled, expected * ratio)


@subroutine
def _surprise(shows: Any, shared: Table) -> float:
    """How much more the user labels than their items explain, as a change of logit."""
    excess, variance = 0.0, 1.5
    for index in range(len(shows)):
        show = shows[index]
        chance = _chance(show, shared)
        excess, variance = excess + (show.labels & 1) - chance, variance + chance * (1 - chance)
    return excess / variance


@subroutine
def _chance(show: Any, shared: Table) -> float:
    """Anyone's chance of the first label, for that item in that place."""
    odds = show.expected * math.exp(tally.surprise(shared.rows[find(shared, show.key)], EVER, 1.0))
    return odds / (odds + 1 - show.expected)


@subroutine
def surprises(rows: Any, amounts: Any, shows: Any, shared: Table, without: int) -> int:
    """Fill the arrays of `Surprises`, leaving out the item with one key. Returns how many there are."""
    count = min(len(shows), len(rows))
    usual = 0.0
    for index in range(count):
        amounts[index] = (shows[index].labels & 1) - _chance(shows[index], shared)
        usual += amounts[index] / count
    # How ready the user was on that page says nothing of what they prefer.
    start = kept = 0
    while start < count:
        stop, total = start, _PRIOR_ROWS * usual
        while stop < count and shows[stop].clock == shows[start].clock:
            stop, total = stop + 1, total + amounts[stop]
        for index in range(start, stop):
            rows[kept], amounts[kept] = (
                shows[index].row,
                amounts[index] - total / (stop - start + _PRIOR_ROWS),
            )
            kept += shows[index].row != UNKNOWN and shows[index].key != without
        start = stop
    return kept
