"""The parts of a report. Each kind of version has a module with `heading`, `tables`, `notes` and `charts`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Report = dict[str, Any]
Table = list[list[str]]  # the first row is the header


class Chart(NamedTuple):
    title: str
    axis: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    ticks: Mapping[float, str]
