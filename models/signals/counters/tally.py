"""A tally: how often something was shown and labelled, at several half-lives, as one row of a table.

Beside the shows, it sums how many first labels an average item would have had from them, given the place on
the page and the context. Labels over that sum is the lift, which a poor place does not lower.
"""

import math

import numpy as np

from ....kernels.jit import inlined, subroutine
from ..decay import UPDATED, add_count, share_left

# Times here are "clocks": Unix seconds plus so much that zero can stand for never.
EPOCH = 1e11
SCALES = 5  # four half-lives, rising, and then no decay
SHORT, LONG, EVER = 1, 3, 4
SHOWS, EXPECTED, LABELS = range(3)  # the channels at each scale; one follows for each further label
FIRST_SEEN, LAST_SHOWN, LAST_LABELLED = range(UPDATED + 1, UPDATED + 4)
NEWEST_SHOW, NEWEST_LABEL, HISTORY_LENGTH, _COUNTS = range(LAST_LABELLED + 1, LAST_LABELLED + 5)  # of a user
_MOST_SURPRISE = 4.0
_NEVER = 18.0  # the log of two years' seconds

Row = np.ndarray  # of a table


def tally_columns(labels: int) -> int:
    return _COUNTS + SCALES * (LABELS + labels)


@subroutine
def add(row: Row, rates: np.ndarray, clock: float, channel: int, amount: float) -> None:
    add_count(row, _COUNTS, rates, clock, channel, amount)
    row[FIRST_SEEN] = min(row[FIRST_SEEN] or clock, clock)
    if channel in (SHOWS, LABELS):
        last = LAST_SHOWN if channel == SHOWS else LAST_LABELLED
        row[last] = max(row[last], clock)


@inlined
def decay_of(row: Row, rates: np.ndarray, scale: int, now: float) -> float:
    """What is left by now of the counts at a scale."""
    return share_left(row[UPDATED], rates[scale], now) if row[UPDATED] and scale != EVER else 1.0


@inlined
def count(row: Row, channel: int, scale: int) -> float:
    return row[_COUNTS + channel * SCALES + scale]


@inlined
def lift(labelled: float, expected: float) -> float:
    """The log of their ratio, drawn towards zero while both are small."""
    return math.log((labelled + 1.5) / (expected + 1.5))


@inlined
def lift_of(row: Row, scale: int, decay: float, label: int, ratios: np.ndarray) -> float:
    """ratios: [labels], how common each label is beside the first."""
    return lift(
        decay * count(row, LABELS + label, scale), decay * count(row, EXPECTED, scale) * ratios[label]
    )


@inlined
def surprise(row: Row, scale: int, decay: float) -> float:
    """The first label's lift as a change of logit, which still tells high rates apart."""
    shows, expected = count(row, SHOWS, scale), count(row, EXPECTED, scale)
    variance = expected * (1 - expected / shows) if shows else 0.0
    change = decay * (count(row, LABELS, scale) - expected) / (decay * variance + 3)
    return max(-_MOST_SURPRISE, min(_MOST_SURPRISE, change))


@inlined
def log_count(amount: float) -> float:
    return math.log(1 + amount)


@inlined
def log_age(clock: float, now: float) -> float:
    return min(_NEVER, log_count(max(0.0, now - clock)))
