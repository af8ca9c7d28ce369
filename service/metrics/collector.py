"""What Prometheus scrapes. No label takes its value from a request."""

import mmap
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ...models.scoring.resolve import Job
from ..engine.admission import Admission
from ..engine.follower import Follower
from ..engine.lanes import Lanes
from ..engine.scheduler import Entry
from ..engine.versions import Versions
from .advice import MissingImpressions, UnknownCandidates
from .by_version import ByVersion
from .outcomes import Outcomes
from .tally import Tally

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_QPS_SECONDS = 5
_TOTALS = {
    "padding_avoided_tokens": "Tokens that padding each batch would have added",
    "items": "History events and candidates sent",
    "unknown_items": "Those of them that the model does not know",
    "candidates": "Candidates sent",
    "unknown_candidates": "Those of them that neither training nor the counters have met",
    "empty_histories": "Rankings with no known event",
    "stored_events": "Events added to the store",
    "stored_impressions": "Impressions added to the store",
    "shown_items": "Items of those impressions",
}


class Metrics(Collector):
    """Each figure has one writer, the event loop or the scheduler's thread, so none needs a lock."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.totals, self._answers = dict.fromkeys(_TOTALS, 0), Counter[tuple[str, int]]()
        self._seconds, self._stages = Tally(_SECONDS), defaultdict[str, Tally](lambda: Tally(_SECONDS))
        self._batch_requests = Tally([2**n for n in range(11)])
        self._batch_tokens = Tally([2**n for n in range(5, 19)])
        self._rankings: deque[list[int]] = deque(maxlen=_QPS_SECONDS + 1)  # [second, count]
        self._unknown, self._missing = UnknownCandidates(), MissingImpressions()
        self.by_version, self.outcomes = ByVersion(_SECONDS), Outcomes()

    def watch(self, versions: Versions, scheduler: Lanes, admission: Admission) -> None:
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self.registry.register(_Gauges(self, versions, scheduler, admission))

    def answered(self, route: str, status: int) -> None:
        self._answers[route, status] += 1

    def ranked(self, stages: dict[str, float]) -> None:
        self._seconds.observe(sum(stages.values()))
        for stage, seconds in stages.items():
            self._stages[stage].observe(seconds)
        second = int(time.monotonic())
        if not self._rankings or self._rankings[-1][0] != second:
            self._rankings.append([second, 0])
        self._rankings[-1][1] += 1

    def resolved(self, job: Job, follower: Follower | None) -> None:
        self.totals["items"] += sum(job.history) + job.named.distinct
        self.totals["unknown_items"] += job.history.unknown + job.named.unknown
        self.totals["candidates"] += job.named.distinct
        self.totals["unknown_candidates"] += job.named.unknown
        self.totals["empty_histories"] += not job.history.used
        self._unknown.ranked(job.named.distinct, job.named.unknown)
        if follower:
            self._missing.ranked(follower.last_impression)

    def batch_ran(self, entries: list[Entry]) -> None:
        self._batch_requests.observe(len(entries))
        self._batch_tokens.observe(sum(entry.tokens for entry in entries))
        histories = [len(entry.query.history.items) for entry in entries]
        candidates = [len(entry.query.candidates) for entry in entries if entry.query.candidates is not None]
        for rows in histories, candidates:
            self.totals["padding_avoided_tokens"] += len(rows) * max(rows, default=0) - sum(rows)

    def collect(self) -> Iterator[Metric]:
        answers = CounterMetricFamily("jagrank_requests", "Requests answered", labels=["route", "status"])
        for (route, status), count in list(self._answers.items()):
            answers.add_metric([route, str(status)], count)
        stages = HistogramMetricFamily(
            "jagrank_stage_seconds", "Time in each stage of a ranking", labels=["stage"]
        )
        for stage, tally in list(self._stages.items()):
            tally.add_to(stages, stage)
        yield from (answers, stages)
        for name, text, tally in (
            ("request_seconds", "Time to answer a ranking", self._seconds),
            ("batch_requests", "Requests in a batch", self._batch_requests),
            ("batch_tokens", "Tokens in a batch", self._batch_tokens),
        ):
            yield tally.add_to(HistogramMetricFamily(f"jagrank_{name}", text))
        for name, text in _TOTALS.items():
            yield CounterMetricFamily(f"jagrank_{name}", text, self.totals[name])

    def qps(self) -> float:
        now = time.monotonic()
        since = int(now) - _QPS_SECONDS
        return sum(count for second, count in list(self._rankings) if second >= since) / (now - since)


class _Gauges(Collector):
    """Figures that are read when scraped."""

    def __init__(self, metrics: Metrics, versions: Versions, scheduler: Lanes, admission: Admission) -> None:
        self._metrics, self._versions, self._scheduler, self._admission = (
            metrics,
            versions,
            scheduler,
            admission,
        )

    def collect(self) -> Iterator[Metric]:
        ranker, (stats, histories) = self._versions.live, self._versions.cache_stats()
        trained_at = ranker.model.report.get("trained_at", float("nan"))
        for name, text, value in (
            ("qps", f"Rankings a second, over the last {_QPS_SECONDS} s", self._metrics.qps()),
            (
                "queue_requests",
                "Requests waiting for a batch",
                self._admission.waiting + len(self._scheduler),
            ),
            ("device_fault", "1 while the device fails", self._scheduler.fault is not None),
            ("model_version", "The live version", ranker.version),
            ("model_age_seconds", "Time since it was trained", time.time() - trained_at),
        ):
            yield GaugeMetricFamily(f"jagrank_{name}", text, value)
        for name, text, value in (
            ("hits", "A batch's unique ids that were cached", stats.hits),
            ("misses", "A batch's unique ids that were fetched", stats.misses),
            ("evictions", "Rows that gave up their slot", stats.evictions),
            ("copied_bytes", "Bytes fetched from the full table", stats.copied_bytes),
            ("wait_seconds", "Time that compute waited for rows", stats.waited_seconds),
        ):
            yield CounterMetricFamily(f"jagrank_embedding_cache_{name}", text, value)
        yield CounterMetricFamily(
            "jagrank_history_cache_hits", "Events that were already encoded", histories.hits
        )
        yield CounterMetricFamily(
            "jagrank_history_cache_misses", "Events that had to be encoded", histories.misses
        )

        sizes = {"embedding_cache": stats.cache_bytes, "embedding_table": stats.table_bytes}
        sizes |= {"history_cache": histories.size_bytes} | _host_memory()
        yield from self._metrics.by_version.collect(lineup := self._versions.lineup)
        yield from self._metrics.outcomes.collect(lineup)
        if followers := [served.follower for served in lineup.members.values() if served.follower]:
            sizes["counters"] = sum(follower.counters.size_bytes() for follower in followers)
        if followers := [x.follower for x in lineup.members.values() if x.follower and x.ranker.counters]:
            yield GaugeMetricFamily(
                "jagrank_impression_age_seconds",
                "Time since an impression last reached the store, or since this version was loaded",
                time.monotonic() - followers[0].last_impression,
            )
        if (device := self._versions.device).type == "cuda":
            sizes["gpu_allocated"] = torch.cuda.memory_allocated(device)
            sizes["gpu_reserved"] = torch.cuda.memory_reserved(device)
        memory = GaugeMetricFamily("jagrank_memory_bytes", "Memory in use", labels=["kind"])
        for kind, size in sizes.items():
            memory.add_metric([kind], size)
        yield memory


def _host_memory() -> dict[str, int]:
    """Private memory leaves out mapped files, whose pages the system can drop."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        return {"resident": resident * mmap.PAGESIZE, "private": (resident - shared) * mmap.PAGESIZE}
    return {}
