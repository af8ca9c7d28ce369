"""Races in which no input comes twice, since a cache would remember it."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

Batch = TypeVar("Batch")


def take_turns(
    runners: Mapping[str, Callable[[Sequence[Batch]], Any]],
    batches: Sequence[Batch],
    rounds: int,
    check: Callable[[dict[str, Any]], None],
) -> dict[str, float]:
    """Each runner's median seconds for a batch. A warm-up round comes first, and every round is checked."""
    size, names = len(batches) // (rounds + 1), list(runners)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        results = {}
        for name in names:
            start = time.perf_counter()
            results[name] = runners[name](batches[turn * size : (turn + 1) * size])
            seconds[name].append((time.perf_counter() - start) / size)
        check(results)
        names.append(names.pop(0))  # the first to run warms the processor's caches for the others
    return {name: median(samples[1:]) for name, samples in seconds.items()}
