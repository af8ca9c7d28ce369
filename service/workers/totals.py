"""The workers' metrics, added up to those of one server."""

import re
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.registry import Collector

Sample = tuple[str, dict[str, str], float]
Figures = list[tuple[str, str, str, list[Sample]]]  # each family's name, help, type and samples
_Values = dict[tuple[str, tuple[tuple[str, str], ...]], float]  # by a sample's name and labels

_MEMORY = "jagrank_memory_bytes"
# Everything else is summed.
_NOT_SUMMED = {
    "jagrank_device_fault": max,
    "jagrank_store_fault": max,
    "jagrank_store_bytes": max,
    "jagrank_store_free_bytes": min,
    "jagrank_model_version": max,
    "jagrank_model_age_seconds": min,
    "jagrank_impression_age_seconds": min,
    "jagrank_version_share": max,
    "jagrank_version_age_seconds": max,
    "jagrank_version_memory_bytes": max,
    "jagrank_version_calibration": statistics.fmean,
    "jagrank_version_auc": statistics.fmean,
    "process_start_time_seconds": min,
    (_MEMORY, "embedding_table"): max,  # they map the same one
}


def figures_of(collector: Collector) -> Figures:
    return [
        (family.name, family.documentation, family.type, [sample[:3] for sample in family.samples])
        for family in collector.collect()
    ]


def counts_in(figures: Figures) -> Figures:
    """What still holds of a worker that has gone. If a total fell, Prometheus would take it for a restart."""
    return [(name, text, kind, samples) for name, text, kind, samples in figures if kind != "gauge"]


class Totals(Collector):
    def __init__(self, workers: Iterable[Figures]) -> None:
        self._families = dict[tuple[str, str, str], _Values]()
        for figures in workers:
            for name, text, kind, samples in figures:
                self._add(self._families.setdefault((name, text, kind), {}), samples)

    def count_memory_once(self, pids: Iterable[int]) -> None:
        """A sum of what each process holds would count the pages that they share many times."""
        shares = {"Pss": 0, "Pss_Anon": 0}
        for pid in pids:
            with suppress(OSError):
                rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
                for name, kibibytes in re.findall(r"^(Pss|Pss_Anon): +(\d+)", rollup, re.MULTILINE):
                    shares[name] += 1024 * int(kibibytes)
        true_sizes = {
            ("process_resident_memory_bytes", ()): shares["Pss"],
            (_MEMORY, (("kind", "resident"),)): shares["Pss"],
            (_MEMORY, (("kind", "private"),)): shares["Pss_Anon"],
        }
        for values in self._families.values():
            values.update({key: size for key, size in true_sizes.items() if size and key in values})

    def collect(self) -> Iterator[Metric]:
        for heading, values in self._families.items():
            family = Metric(*heading)
            for (name, labels), value in values.items():
                family.add_sample(name, dict(labels), value)
            yield family

    @staticmethod
    def _add(values: _Values, samples: list[Sample]) -> None:
        for name, labels, value in samples:
            combine = _NOT_SUMMED.get(name) or _NOT_SUMMED.get((name, labels.get("kind"))) or sum
            key = name, tuple(labels.items())
            values[key] = combine((values[key], value)) if key in values else value
