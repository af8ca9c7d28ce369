"""A histogram with no locks. prometheus_client's takes two for every observation."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString


class Tally:
    """A histogram with no lock, so only one thread may write it."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._total += value

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> HistogramMetricFamily:
        bounds = map(floatToGoString, (*self._bounds, float("inf")))
        family.add_metric(labels, list(zip(bounds, accumulate(self._counts), strict=True)), self._total)
        return family
