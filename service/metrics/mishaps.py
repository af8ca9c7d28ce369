"""Metrics of the store, and of what goes wrong around the rankings. The log has the causes."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..engine.threaded_store import ThreadedStore
from .advice import FeatureArrivals, UnknownActions


class Mishaps(Collector):
    def __init__(self, store: ThreadedStore) -> None:
        self._store, self.unknown_actions = store, UnknownActions()
        self.features = FeatureArrivals()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("jagrank_store_fault", "1 while the store fails", self._store.outage.ongoing)
        if size := self._store.size:
            yield GaugeMetricFamily("jagrank_store_bytes", "What the store takes", size.used_bytes)
            yield GaugeMetricFamily("jagrank_store_free_bytes", "What is left for it", size.free_bytes)
        if self.features.totals:
            text = "Values of a request feature that were asked for, and those that are unlike training's"
            family = CounterMetricFamily("jagrank_feature_values", text, labels=["feature", "state"])
            for labels, count in list(self.features.totals.items()):
                family.add_metric(labels, count)
            yield family
        for name, text, value in (
            ("store_failures", "Calls of the store that failed", self._store.outage.failures),
            ("unknown_actions", "Events whose action the model does not know", self.unknown_actions.total),
        ):
            yield CounterMetricFamily(f"jagrank_{name}", text, value)
