"""Metrics of what goes wrong around the rankings. The log has the causes."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..stores.threaded import Outage
from .advice import UnknownActions


class Mishaps(Collector):
    def __init__(self, outage: Outage) -> None:
        self._outage, self.unknown_actions = outage, UnknownActions()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("jagrank_store_fault", "1 while the store fails", self._outage.ongoing)
        for name, text, value in (
            ("store_failures", "Calls of the store that failed", self._outage.failures),
            ("unknown_actions", "Events whose action the model does not know", self.unknown_actions.total),
        ):
            yield CounterMetricFamily(f"jagrank_{name}", text, value)
