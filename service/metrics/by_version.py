"""The figures that tell the versions of a split apart. Each has the label `version`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ...models.scoring.resolve import Job
from ..engine.lineup import Lineup
from .tally import Tally

_TOTALS = {
    "failures": "Rankings on which the version failed",
    "items": "History events and candidates that it was sent",
    "unknown_items": "Those of them that it does not know",
}


class ByVersion:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._seconds, self._totals = (
            defaultdict[int, Tally](lambda: Tally(bounds)),
            Counter[tuple[str, int]](),
        )

    def ranked(self, version: int, job: Job, stages: dict[str, float], failure: BaseException | None) -> None:
        self._seconds[version].observe(sum(stages.values()))
        self._totals["failures", version] += failure is not None
        self._totals["items", version] += sum(job.history) + job.named.distinct
        self._totals["unknown_items", version] += job.history.unknown + job.named.unknown

    def collect(self, lineup: Lineup) -> Iterator[Metric]:
        if not lineup.shares:
            return
        members, now, prefix = lineup.members.items(), time.time(), "jagrank_version_"
        seconds = HistogramMetricFamily(f"{prefix}request_seconds", "Time to rank", labels=["version"])
        for version in lineup.shares:
            self._seconds[version].add_to(seconds, str(version))
        yield seconds
        ages = {n: now - served.ranker.model.report.get("trained_at", float("nan")) for n, served in members}
        gauges = (
            ("share", "The share of users that it is meant to have", lineup.shares),
            ("memory_bytes", "Its model, caches and counters", {n: x.size_bytes() for n, x in members}),
            ("age_seconds", "Time since it was trained", ages),
        )
        counters = [(name, text, {n: self._totals[name, n] for n in ages}) for name, text in _TOTALS.items()]
        for kind, figures in (GaugeMetricFamily, gauges), (CounterMetricFamily, counters):
            for name, text, values in figures:
                family = kind(prefix + name, text, labels=["version"])
                for version, value in values.items():
                    family.add_metric([str(version)], value)
                yield family
