"""How like a history's newest items a candidate is, in one respect: their words, say, or their company."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ....kernels.jit import cached_jit, inlined, subroutine
from ....kernels.jit.simd import LANES, LINE, Array, fma, lane_sum, load, prefetch, splat, store
from ....kernels.jit.tiles import clear
from ...arrays import require_kinds
from ...catalogue.describer import Descriptions
from ...catalogue.vocabulary import Vocabulary
from ..events import LaterEvents, PastEvents
from ..factors import company
from ..neighbours import SPAN_WEIGHTS, SPANS
from ..source import Candidates, Saved, Source

_LAST, _NEAR, _FAR = range(len(SPANS))
_SPAN_TOTALS = SPAN_WEIGHTS.cumsum(0)  # [events - 1, SPANS]
_AHEAD = 6  # candidates, whose vectors are fetched early
_SPARSE_BELOW = 1 / 12  # of a table's numbers that are not zero


class Sparse(NamedTuple):
    """Only the numbers of a table that are not zero, row by row. An item has few words and few attributes."""

    offsets: np.ndarray  # [items + 1]
    columns: np.ndarray  # uint32
    values: np.ndarray

    @staticmethod
    def of(table: np.ndarray) -> Sparse | None:
        """The table's sparse form, or None if too few of its numbers are zero."""
        if np.count_nonzero(table) >= _SPARSE_BELOW * table.size:
            return None
        rows, columns = table.nonzero()
        offsets = rows.searchsorted(np.arange(len(table) + 1))
        return Sparse(offsets.astype(np.uint64), columns.astype(np.uint32), table[rows, columns])


@dataclass(frozen=True)
class Likeness(Source):
    """The mean cosine with each of the history's SPANS. A vector has length 1 or 0, and 16 n numbers."""

    trained: np.ndarray  # [items, D] float32
    new: np.ndarray  # the same for the items that came later, or for the first of them
    sparse: Sparse | None  # `trained` again, where that is quicker to read

    @classmethod
    def of(cls, trained: np.ndarray) -> Self:
        trained.setflags(write=False)  # as when loaded, so that the same compiled code serves
        return cls(trained, np.empty((0, trained.shape[1]), np.float32), Sparse.of(trained))

    @property
    def signals(self) -> tuple[str, ...]:
        return SPANS

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        if self.sparse:
            _read_sparse(out, column, self.sparse, self.new, *batch.jagged)
        else:
            _read(out, column, self.trained, self.new, *batch.jagged)

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        vectors = company(events.wide_neighbours) if name == "company" else events.likenesses.get(name)
        return cls.of(vectors) if vectors is not None and (name == "company" or vectors.any()) else None

    def continued(self, name: str, events: LaterEvents) -> Self:
        """An audience is found from the whole log, so a new item gets none."""
        grown = np.pad(self.trained, ((0, events.catalogue_size - len(self.trained)), (0, 0)))
        return self.of(events.descriptions.likenesses(events.rarities).get(name, grown))

    def with_new_items(self, name: str, rows: np.ndarray, items: Descriptions, rarities: np.ndarray) -> Self:
        if (vectors := items.likenesses(rarities).get(name)) is None:
            return self
        return replace(self, new=with_rows(self.new, rows - len(self.trained), vectors))

    def save(self) -> Saved:
        return Saved({}, {"vectors": self.trained})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, {"vectors": (np.float32, 2)})
        vectors = saved.arrays["vectors"]
        if len(vectors) != len(vocabulary) or vectors.shape[1] % LINE or not np.isfinite(vectors.sum()):
            raise ValueError("its likeness vectors are damaged")
        return cls.of(vectors)


def with_rows(table: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The table itself, changed; or a longer copy, with room to spare."""
    if rows.max() >= len(table):
        table = np.pad(table, ((0, 2 * rows.max() + 1 - len(table)), (0, 0)))
    table[rows] = vectors
    return table


@inlined
def part_of_row(trained: Array, new: Array, row: int, at: int) -> Array:
    if row < len(trained):
        return load(trained, (row, at))
    return load(new, (row - len(trained), at)) if row < len(trained) + len(new) else splat(0)


@partial(cached_jit, nogil=True)
def dots_with(vector: Array, trained: Array, new: Array, rows: Array) -> Array:
    dots = np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        total = splat(0)
        for at in range(0, len(vector), LANES):
            total = fma(part_of_row(trained, new, rows[index], at), load(vector, (at,)), total)
        dots[index] = lane_sum(total)
    return dots


@partial(cached_jit, nogil=True)
def _read(
    out: Array,
    column: int,
    trained: Array,
    new: Array,
    histories: Array,
    ends: Array,
    rows: Array,
    bounds: Array,
) -> None:
    width = trained.shape[1]
    means, room = np.empty((len(SPANS), width), np.float32), np.zeros((len(SPAN_WEIGHTS), width), np.float32)
    for query in range(len(bounds) - 1):
        recent = histories[max(ends[query], ends[query + 1] - len(SPAN_WEIGHTS)) : ends[query + 1]]
        listed = rows[bounds[query] : bounds[query + 1]]
        if not len(recent):
            continue
        for age in range(len(recent)):
            for at in range(0, width, LANES):
                store(room, (age, at), part_of_row(trained, new, recent[len(recent) - 1 - age], at))
        _mean_of_each_span(means, room[: len(recent)])
        for index in range(len(listed)):
            for at in range(0, width, LINE):
                prefetch(trained, (listed[min(index + _AHEAD, len(listed) - 1)], at))
            row, place = listed[index], bounds[query] + index
            if row < len(trained):
                _cosines(out, place, column, means, trained, row)
            elif row < len(trained) + len(new):
                _cosines(out, place, column, means, new, row - len(trained))


@partial(cached_jit, nogil=True)
def _read_sparse(
    out: Array,
    column: int,
    trained: Sparse,
    new: Array,
    histories: Array,
    ends: Array,
    rows: Array,
    bounds: Array,
) -> None:
    (offsets, columns, values), items = trained, len(trained.offsets) - 1
    means = np.empty((len(SPANS), new.shape[1]), np.float32)
    for query in range(len(bounds) - 1):
        recent = histories[max(ends[query], ends[query + 1] - len(SPAN_WEIGHTS)) : ends[query + 1]]
        if not len(recent):
            continue
        _sparse_mean_of_each_span(means, trained, new, recent)
        for place in range(bounds[query], bounds[query + 1]):
            row = rows[place]
            if row < items:
                last = near = far = np.float32(0)
                for at in range(offsets[row], offsets[row + 1]):
                    last += values[at] * means[_LAST, columns[at]]
                    near += values[at] * means[_NEAR, columns[at]]
                    far += values[at] * means[_FAR, columns[at]]
                out[place, column + _LAST], out[place, column + _NEAR] = last, near
                out[place, column + _FAR] = far
            elif row < items + len(new):
                _cosines(out, place, column, means, new, row - items)


@subroutine
def _sparse_mean_of_each_span(means: Array, trained: Sparse, new: Array, recent: Array) -> None:
    """recent: the history's newest rows, oldest first."""
    items = len(trained.offsets) - 1
    clear(means)
    for age in range(len(recent)):
        row = recent[len(recent) - 1 - age]
        for span in range(len(SPANS)):
            share = SPAN_WEIGHTS[age, span] / _SPAN_TOTALS[len(recent) - 1, span]
            if share and row < items:
                for at in range(trained.offsets[row], trained.offsets[row + 1]):
                    means[span, trained.columns[at]] += share * trained.values[at]
            elif share and row < items + len(new):
                for at in range(means.shape[1]):
                    means[span, at] += share * new[row - items, at]


@subroutine
def _mean_of_each_span(means: Array, vectors: Array) -> None:
    """vectors: the history's, newest first."""
    near_total, far_total = _SPAN_TOTALS[len(vectors) - 1, _NEAR], _SPAN_TOTALS[len(vectors) - 1, _FAR]
    for at in range(0, means.shape[1], LANES):
        near = far = splat(0)
        for age in range(len(vectors)):
            part = load(vectors, (age, at))
            near, far = fma(part, SPAN_WEIGHTS[age, _NEAR], near), fma(part, SPAN_WEIGHTS[age, _FAR], far)
        store(means, (_LAST, at), load(vectors, (0, at)))
        store(means, (_NEAR, at), near / near_total)
        store(means, (_FAR, at), far / far_total)


@subroutine
def _cosines(out: Array, place: int, column: int, means: Array, table: Array, row: int) -> None:
    last = near = far = splat(0)
    for at in range(0, means.shape[1], LANES):
        part = load(table, (row, at))
        last = fma(part, load(means, (_LAST, at)), last)
        near = fma(part, load(means, (_NEAR, at)), near)
        far = fma(part, load(means, (_FAR, at)), far)
    out[place, column + _LAST] = lane_sum(last)
    out[place, column + _NEAR] = lane_sum(near)
    out[place, column + _FAR] = lane_sum(far)
