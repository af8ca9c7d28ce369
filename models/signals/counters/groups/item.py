"""How the item has fared lately and ever, and how new it is."""

from typing import Any

from .....kernels.jit import subroutine
from .. import tally
from ..layout import Fixed, Layout
from ..state import EVERYTHING, State
from ..table import find
from ..tally import EVER, LABELS, LONG, SCALES, SHOWS, count, decay_of, lift_of, log_age, log_count
from .visit import put


def names(layout: Layout) -> list[str]:
    kinds = "shows", "labels", "lift", "share of shows"
    by_scale = [f"{kind} {scale}" for scale in range(SCALES) for kind in kinds]
    others = [f"lift of {label} {scale}" for label in layout.labels[1:] for scale in (LONG, EVER)]
    return [*by_scale, *others, "recent surprise", "surprise", "age", "since shown", "since labelled"]


@subroutine
def read(out: Any, state: State, fixed: Fixed, keys: Any, now: float) -> None:
    everything = state.shared.rows[find(state.shared, EVERYTHING)]
    for scale in range(SCALES):
        traffic = log_count(decay_of(everything, fixed.rates, scale, now) * count(everything, SHOWS, scale))
        for candidate in range(len(out)):
            row, line = state.shared.rows[find(state.shared, keys[candidate])], out[candidate]
            decay = decay_of(row, fixed.rates, scale, now)
            shows = log_count(decay * count(row, SHOWS, scale))
            at = put(line, 4 * scale, shows)
            at = put(line, at, log_count(decay * count(row, LABELS, scale)))
            at = put(line, at, lift_of(row, scale, decay, 0, fixed.label_ratios))
            put(line, at, shows - traffic)
    for candidate in range(len(out)):
        row, line = state.shared.rows[find(state.shared, keys[candidate])], out[candidate]
        at = 4 * SCALES
        for label in range(1, len(fixed.label_ratios)):
            at = put(
                line, at, lift_of(row, LONG, decay_of(row, fixed.rates, LONG, now), label, fixed.label_ratios)
            )
            at = put(line, at, lift_of(row, EVER, 1.0, label, fixed.label_ratios))
        at = put(line, at, tally.surprise(row, LONG, decay_of(row, fixed.rates, LONG, now)))
        at = put(line, at, tally.surprise(row, EVER, 1.0))
        at = put(line, at, log_age(row[tally.FIRST_SEEN] or now, now))
        at = put(line, at, log_age(row[tally.LAST_SHOWN], now))
        put(line, at, log_age(row[tally.LAST_LABELLED], now))
