"""Cutting histories into windows, and dealing those out to training steps."""

import numpy as np

from ...networks.history import positions_in


def windows_over(
    starts: np.ndarray, stops: np.ndarray, window: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and lengths that cover each range once. A long range is cut in new places every time."""
    starts, stops = starts[stops > starts], stops[stops > starts]
    origins = starts - random.integers(window, size=len(starts)) * (stops - starts > window)
    counts = -((origins - stops) // window)
    edges = np.repeat(origins, counts) + positions_in(counts) * window
    firsts = np.maximum(edges, np.repeat(starts, counts))
    return firsts, np.minimum(edges + window, np.repeat(stops, counts)) - firsts


def deal(costs: np.ndarray, step_cost: int, random: np.random.Generator) -> list[np.ndarray]:
    """The windows of each step, in random order. A step costs less than `step_cost` and one window."""
    order = random.permutation(len(costs))
    return np.split(order, np.flatnonzero(np.diff(costs[order].cumsum() // step_cost)) + 1)
