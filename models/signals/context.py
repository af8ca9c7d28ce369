"""Coding the values of a column: of a request's context, or of the user file."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..logs.event_log import Column

MISSING = 0  # the code of a value that is absent or new
MAX_CONTEXT_VALUES, _RANGES = 1_000, 32


@dataclass(frozen=True)
class ContextColumn:
    name: str
    values: tuple[str, ...] = ()  # the most frequent first, coded from 1
    edges: tuple[float, ...] = ()  # in their place, for a column of many numbers: where its ranges meet

    @staticmethod
    def of(name: str, column: Column) -> ContextColumn:
        counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:]
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        values = [column.values[at] for at in order]
        # As in an item file, numbers that are ids or codes are labels, however many there are.
        if len(values) > _RANGES and not name.lower().endswith(("id", "code")):
            with suppress(ValueError):
                numbers = np.array(values, float).repeat(counts[order])
                if np.isfinite(numbers).all():
                    edges = np.quantile(numbers, np.arange(1, _RANGES) / _RANGES, method="lower")
                    return ContextColumn(name, edges=tuple(np.nextafter(np.unique(edges), np.inf).tolist()))
        return ContextColumn(name, tuple(values[:MAX_CONTEXT_VALUES]))

    @staticmethod
    def load(fields: Mapping[str, Any]) -> ContextColumn:
        return ContextColumn(fields["name"], tuple(fields["values"]), tuple(fields["edges"]))

    def code(self, value: str | None) -> int:
        if self.edges and value is not None:
            with suppress(ValueError):
                if not math.isnan(number := float(value)):
                    return 1 + bisect_right(self.edges, number)
        return self._codes.get(value, MISSING)

    def code_all(self, column: Column) -> np.ndarray:
        return np.array([*map(self.code, column.values), MISSING], np.int64)[column.codes]

    @property
    def codes(self) -> int:
        return 1 + (len(self.values) or len(self.edges) + bool(self.edges))

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {value: code for code, value in enumerate(self.values, 1)}
