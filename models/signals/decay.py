"""Counts that fade, at several half-lives at once. The result is the same in any order of arrival.

A row starts with the time of its newest count, and its counts are kept as of that time. From some column
on, it holds a count at each rate for each of its channels.
"""

import math

import numpy as np

from ...kernels.jit import inlined

UPDATED = 0  # the column of the time


@inlined
def add_count(
    row: np.ndarray, first: int, rates: np.ndarray, time: float, channel: int, amount: float
) -> None:
    """`first` is the column at which the counts start. An older count is added already faded."""
    lead, scales = time - row[UPDATED], len(rates)
    for scale in range(scales):
        left = math.exp(-rates[scale] * abs(lead)) if lead else 1.0
        for column in range(first + scale, len(row) if lead > 0 else 0, scales):
            row[column] *= left
        row[first + channel * scales + scale] += amount if lead > 0 else amount * left
    row[UPDATED] = max(row[UPDATED], time)


@inlined
def share_left(updated: float, rate: float, now: float) -> float:
    """What is left by now of counts that were last updated then."""
    return math.exp(-rate * max(0.0, now - updated))
