"""What came of each version's rankings: shows, labels and amounts, and how well it predicted them."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from ...models.events import known_action
from ...models.ranker import Ranker
from ...models.stores.store import Event
from ..engine.lineup import Lineup

_PREFIX, _OTHER = "jagrank_version_", "other"
_FIGURES = {
    "calibration": "Predicted over observed, on a sample of the newest impressions",
    "auc": "The AUC on that sample",
}


class Outcomes:
    """Counts of what each version showed, and what came of it.

    Only the event loop writes them. A label that the version does not know counts as `other`.
    """

    def __init__(self) -> None:
        self._shown, self._labels, self._values = (
            Counter[int](),
            Counter[tuple[int, str]](),
            dict[tuple[int, str], float](),
        )

    def shown(self, version: int, items: int) -> None:
        self._shown[version] += items

    def labelled(self, version: int, ranker: Ranker, event: Event) -> None:
        """`ranker` names the labels, and is that version's unless it is no longer live."""
        name = known_action(event.action or "", ranker.settings.actions) or _OTHER
        if event.value is None or name not in ranker.scorer.stages.outputs.values:
            self._labels[version, name] += 1
        if event.value is not None:
            self._values[version, name] = self._values.get((version, name), 0.0) + event.value

    def collect(self, lineup: Lineup) -> Iterator[Metric]:
        shown = CounterMetricFamily(f"{_PREFIX}shown", "Items of its impressions", labels=["version"])
        labels = CounterMetricFamily(f"{_PREFIX}labels", "Labels on those", labels=["version", "label"])
        values = CounterMetricFamily(f"{_PREFIX}values", "Amounts on those", labels=["version", "value"])
        for version, count in (dict.fromkeys(lineup.members, 0) | self._shown).items():
            shown.add_metric([str(version)], count)
        # A series starts at zero, so that its first events show in a rate.
        zeros: dict[bool, dict[tuple[int, str], float]] = {False: {}, True: {}}
        for version, served in lineup.members.items():
            outputs = served.ranker.scorer.stages.outputs
            for name in outputs.actions if served.sample else ():
                zeros[name in outputs.values][version, name] = 0
        for family, totals in (labels, zeros[False] | self._labels), (values, zeros[True] | self._values):
            for (version, name), total in totals.items():
                family.add_metric([str(version), name], total)
        yield from (shown, labels, values)

        found = {
            version: served.sample.figures() for version, served in lineup.members.items() if served.sample
        }
        for name, text in _FIGURES.items():
            family = GaugeMetricFamily(_PREFIX + name, text, labels=["version"])
            for version, figures in found.items():
                if figures:
                    family.add_metric([str(version)], figures[name])
            yield family
