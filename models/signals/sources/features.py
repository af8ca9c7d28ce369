"""What the caller knows of each candidate, such as a search engine's score or today's price."""

import math
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ....kernels.jit import cached_jit, inlined
from ...arrays import require_kinds
from ...catalogue.vocabulary import Vocabulary
from ...events import context_value
from ...logs.event_log import Column
from ...requests.forms import mistake, require_object
from ..source import Candidates, Saved, Serving, Source

_POINTS, _INDICATORS, _MOST_CATEGORIES = 33, 16, 1_000
_MARGIN = 0.1  # of a feature's range, by which a value may pass it and still be usual
SENT, MISSING, OUTSIDE = range(3)  # the columns of `arrivals`


class Feature(NamedTuple):
    name: str
    categories: tuple[str, ...] | None  # the most frequent first; None for a number
    always_given: bool  # in training

    @property
    def signals(self) -> list[str]:
        """A number has its place among training's, and its logarithm. A category has its rank."""
        if self.categories is None:
            return ["missing", "percentile", "logarithm"]
        return ["missing", "rarity", *(f"is {value}" for value in self.categories[:_INDICATORS])]


@dataclass(frozen=True)
class Features(Source):
    features: tuple[Feature, ...]
    points: np.ndarray  # [features, 2, _POINTS]: rising values, and their percentiles
    arrivals: np.ndarray = field(
        default_factory=lambda: np.empty((0, 3), np.int64)
    )  # [features, 3], once opened

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray | Column], learned: slice) -> Self:
        """Fit the features' codings on the `learned` rows of a log's columns."""
        features, points = [], np.zeros((len(columns), 2, _POINTS))
        for own, (name, column) in zip(points, columns.items(), strict=True):
            if isinstance(column, Column):
                codes = column.codes[learned]
                counts = np.bincount(codes[codes >= 0], minlength=len(column.values))
                frequent = np.argsort(-counts, kind="stable")[
                    : min(_MOST_CATEGORIES, np.count_nonzero(counts))
                ]
                features.append(
                    Feature(name, tuple(column.values[at] for at in frequent), bool((codes >= 0).all()))
                )
                continue
            given = np.sort(column[learned][~np.isnan(column[learned])])
            features.append(Feature(name, None, len(given) == len(column[learned])))
            if len(given):
                own[0] = np.quantile(given, np.linspace(0, 1, _POINTS), method="nearest")
                own[1] = (given.searchsorted(own[0]) + given.searchsorted(own[0], "right")) / 2 / len(given)
        return cls(tuple(features), points)

    @property
    def signals(self) -> Sequence[str]:
        return [f"{feature.name}, {signal}" for feature in self.features for signal in feature.signals]

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        for request, start, stop in zip(batch.requests, batch.offsets, batch.offsets[1:], strict=False):
            given = (
                np.full((len(self.features), stop - start), np.nan)
                if request.features is None
                else request.features
            )
            _read(out[start:stop], column, given, self.points, self._layout)

    def coded(self, lists: Mapping[str, Sequence[Any]], count: int, place: str = "features") -> np.ndarray:
        """[features, count] from a request's lists, which have that length. NaN is missing."""
        require_object(place, lists, self._codes)
        coded = np.full((len(self.features), count), np.nan)
        for own, (name, codes) in zip(coded, self._codes.items(), strict=True):
            if (values := lists.get(name)) is None:
                continue
            own[:] = _numbers(f"{place}.{name}", values) if codes is None else _ranks(values, codes)
        return coded

    def coded_columns(self, columns: Mapping[str, np.ndarray | Column], count: int) -> np.ndarray:
        """As `coded`, from a log's columns."""
        coded = np.full((len(self.features), count), np.nan)
        for own, name in zip(coded, self._codes, strict=True):
            if (column := columns.get(name)) is None:
                continue
            if not isinstance(column, Column):
                numbers, codes = np.unique(column, return_inverse=True)
                column = Column([None if math.isnan(x) else x for x in numbers.tolist()], codes)  # pyright: ignore
            by_code = self.coded({name: [*column.values, None]}, len(column.values) + 1, "the log's column")
            own[:] = by_code[list(self._codes).index(name)][column.codes]
        return coded

    def note_arrival(self, coded: np.ndarray) -> None:
        """Adds a request's values to `arrivals`."""
        _note(self.arrivals, coded, self.points, self._layout)

    def opened(self, version: Serving) -> Self:
        return replace(self, arrivals=np.zeros((len(self.features), 3), np.int64))

    def save(self) -> Saved:
        return Saved({"features": self.features}, {"points": self.points})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, {"points": (np.float64, 3)})
        features = tuple(
            Feature(name, None if categories is None else tuple(categories), always_given)
            for name, categories, always_given in saved.fields["features"]
        )
        points = saved.arrays["points"].copy()
        if points.shape != (len(features), 2, _POINTS) or not np.isfinite(points).all():
            raise ValueError("its request features are damaged")
        return cls(features, points)

    @cached_property
    def _codes(self) -> dict[str, dict[str, int] | None]:
        """For each feature, the ranks of its categories; or None for a number."""
        return {
            name: None if categories is None else {value: rank for rank, value in enumerate(categories)}
            for name, categories, _ in self.features
        }

    @cached_property
    def _layout(self) -> np.ndarray:
        """[features, 2]: how many signals each has, and how many categories; -1 for a number."""
        return np.array(
            [(len(x.signals), -1 if x.categories is None else len(x.categories)) for x in self.features]
        )


def _numbers(place: str, values: Sequence[Any]) -> Sequence[float | None]:
    with suppress(TypeError):  # it has a null, or text
        return array("d", values)  # which NumPy copies far faster than a list
    if str in (kinds := list(map(type, values))):
        at = kinds.index(str)
        raise mistake(f"{place}[{at}]", "must be a number, as it was in training", values[at])
    return values


def _ranks(values: Sequence[Any], ranks: Mapping[str, int]) -> Sequence[float]:
    """Each value's rank in its category, or NaN."""

    def rank(value: Any) -> float:
        return math.nan if value is None or value == "" else ranks.get(context_value(value), len(ranks))

    by_value = {value: rank(value) for value in set(values)}
    # True equals 1, and so shares its entry, but is another category.
    return array("d", map(rank if 0 in by_value or 1 in by_value else by_value.__getitem__, values))


@cached_jit
def _read(out: np.ndarray, column: int, given: np.ndarray, points: np.ndarray, layout: np.ndarray) -> None:
    for feature in range(len(given)):
        width, categories = layout[feature, 0], layout[feature, 1]
        for candidate in range(len(out)):
            value = given[feature, candidate]
            out[candidate, column] = np.isnan(value)
            if categories < 0:
                value = points[feature, 0, _POINTS // 2] if np.isnan(value) else value
                out[candidate, column + 1] = _percentile(points[feature], value)
                out[candidate, column + 2] = math.copysign(math.log(1 + abs(value)), value)
            elif not np.isnan(value):
                out[candidate, column + 1] = math.log(2 + value)
                if value < width - 2:
                    out[candidate, column + 2 + int(value)] = 1
        column += width


@inlined
def _percentile(points: np.ndarray, value: float) -> float:
    above = 0
    for at in range(_POINTS):
        above += points[0, at] <= value
    if above in (0, _POINTS):
        return points[1, min(above, _POINTS - 1)]
    share = (value - points[0, above - 1]) / (points[0, above] - points[0, above - 1])
    return points[1, above - 1] + share * (points[1, above] - points[1, above - 1])


@cached_jit
def _note(arrivals: np.ndarray, given: np.ndarray, points: np.ndarray, layout: np.ndarray) -> None:
    for feature in range(len(arrivals)):
        least, most = points[feature, 0, 0], points[feature, 0, -1]
        least, most = least - _MARGIN * (most - least), most + _MARGIN * (most - least)
        if layout[feature, 1] >= 0:
            least, most = 0.0, layout[feature, 1] - (1.0 if layout[feature, 1] < _MOST_CATEGORIES else 0.0)
        for value in given[feature]:
            arrivals[feature, SENT] += 1
            arrivals[feature, MISSING] += np.isnan(value)
            arrivals[feature, OUTSIDE] += value < least or value > most
