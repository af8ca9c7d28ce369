"""Handing a value to a block of operators, one piece of the block's rows at a time."""

from collections.abc import Iterable
from enum import Enum
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..jagged import Jagged, offsets_of
from ..matmul import jagged_dense_bmm
from .graph import levels
from .spaces import Lists, Space, Value, beside, take


class Form(Enum):
    SHARED = "one leaf for all rows"
    RUNS = "one leaf for each run of neighbouring rows"
    FULL = "a leaf for each row"


class Runs(NamedTuple):
    """Leaf g of `data` serves the next `counts[g]` rows. An int counts for every run.

    If `cycles`, it is all of `data` that repeats, `counts` times, as the inner list of a product does.
    """

    data: Tensor
    counts: int | ndarray
    cycles: bool = False

    def spread(self) -> Tensor:
        """[n, ...], a leaf for each row."""
        if isinstance(self.counts, int):
            return self.data if self.counts == 1 else self._as_grid().flatten(0, 1)
        return self.data.index_select(0, beside(self.data, np.arange(len(self.data)).repeat(self.counts)))

    def combine(self, x: "Tensor | Runs", method: str) -> Tensor:
        """`x.method(self)` for each row. Equal runs broadcast, and are not copied."""
        even = isinstance(self.counts, int) and self.counts > 1
        if isinstance(x, Runs):
            if even and isinstance(x.counts, int) and x._sides() == self._sides():
                return getattr(x._as_grid(), method)(self._as_grid()).flatten(0, 1)
            x = x.spread()
        if not even:
            return getattr(x, method)(self.spread())
        return getattr(x.view(*self._sides(), *x.shape[1:]), method)(self._as_grid()).flatten(0, 1)

    def _sides(self) -> tuple[Any, Any]:
        return (self.counts, self.data.shape[0]) if self.cycles else (self.data.shape[0], self.counts)

    def _as_grid(self) -> Tensor:
        return self.data.unsqueeze(0 if self.cycles else 1).expand(*self._sides(), *self.data.shape[1:])

    def multiply(self, x: Tensor) -> Tensor:
        """Each row of x: [n, ..., D] times its matrix of `data`: [G, D, T]. No matrix is copied."""
        groups, width, columns = self.data.shape
        lines = x.shape[1:-1].numel()
        if isinstance(self.counts, int):
            product = torch.bmm(x.reshape(groups, self.counts * lines, width), self.data)
        else:
            rows = Jagged(x.flatten(0, -2), offsets_of(self.counts * lines))
            product = jagged_dense_bmm(rows, self.data).values
        return product.reshape(*x.shape[:-1], columns)


class Pieces:
    """Piece p is rows `bounds[p]` to `bounds[p + 1]` of `space`. No piece is empty."""

    def __init__(self, space: Space, bounds: ndarray) -> None:
        self.space, self.bounds = space, bounds
        self.sizes: list[int] = (bounds[1:] - bounds[:-1]).tolist()
        self._runs: dict[tuple[Space, int], _Grouping] = {}

    def feed(self, value: Value, form: Form) -> Iterable[Any]:
        """`value`, in that form, for each piece in turn."""
        if form is Form.RUNS:
            return self._feed_runs(value)
        if form is Form.FULL:
            data = value.over(self.space)
            return (data,) if len(self.sizes) == 1 else data.split_with_sizes(self.sizes)
        if value.data.shape[0] == 1:
            return repeat(value.data.squeeze(0), len(self.sizes))
        rows = value.rows(self.space)[self.bounds[:-1]]
        if (rows == rows[0]).all():
            return repeat(value.data[int(rows[0])], len(self.sizes))
        return take(value.data, rows).unbind()

    def _feed_runs(self, value: Value) -> Iterable[Runs]:
        if (key := (value.space, id(value.places))) not in self._runs:
            self._runs[key] = _find_runs(value.rows(self.space), self.bounds)
        data, (sources, spans, counts) = value.data, self._runs[key]
        # One gather serves all pieces unless it would repeat rows. Vectors that need a gradient are gathered
        # at once even then, because each gather's backward pass fills a whole copy of `data`.
        if len(sources) <= len(data) or (data.requires_grad and torch.is_grad_enabled() and data.ndim <= 2):
            leaves = take(data, sources).split_with_sizes([stop - start for start, stop in spans])
        else:
            leaves = (take(data, sources[start:stop]) for start, stop in spans)
        return map(Runs, leaves, counts)


class Products(Pieces):
    """Each piece is one whole product of two lists, so that both of them can be broadcast."""

    def __init__(self, space: Any) -> None:
        starts = space.offsets[space.parent.offsets]
        super().__init__(space, np.unique(starts))
        self._outer_level = space.levels[-2]
        self._counts = space.parent.lengths[starts[1:] > starts[:-1]]
        lengths = np.diff(self.bounds) // self._counts
        self._lengths = lengths.tolist()
        shifts = (self.bounds - offsets_of(lengths))[:-1].repeat(lengths)
        self._first_lines = np.arange(len(shifts)) + shifts  # the rows that walk each inner list once

    def _feed_runs(self, value: Value) -> Iterable[Runs]:
        nest = value.space.levels
        if self._outer_level in nest or self.space.levels[-1] not in nest or value.data.ndim > 2:
            return super()._feed_runs(value)
        lists = take(value.data, value.rows(self.space)[self._first_lines]).split_with_sizes(self._lengths)
        return map(Runs, lists, self._counts.tolist(), repeat(True))


def cut_into_tiles(space: Space, tile: int) -> Pieces:
    """Pieces of `tile` rows, or, if the space holds large products of two lists, one piece for each."""
    if space.size > tile and isinstance(space, Lists) and isinstance(space.parent, Lists):
        is_product = space.levels[-2] not in levels(space.levels[-1])
        if is_product and tile // 8 <= space.size // space.parent.parent.size <= tile * 8:
            return Products(space)
    return Pieces(space, np.array([*range(0, space.size, tile), space.size]))


class _Grouping(NamedTuple):
    sources: ndarray  # the row that each run repeats
    spans: list[tuple[int, int]]  # each piece's runs
    counts: list[int | ndarray]  # and their lengths


def _find_runs(rows: ndarray, bounds: ndarray) -> _Grouping:
    changes = np.ones(len(rows) + 1, bool)
    changes[1:-1] = rows[1:] != rows[:-1]
    changes[bounds] = True
    if changes.all():
        return _Grouping(rows, list(pairwise(bounds.tolist())), [1] * (len(bounds) - 1))
    edges = changes.nonzero()[0]
    lengths, cuts = edges[1:] - edges[:-1], edges.searchsorted(bounds)
    shortest, longest = (pick.reduceat(lengths, cuts[:-1]).tolist() for pick in (np.minimum, np.maximum))
    spans = list(pairwise(cuts.tolist()))
    pieces = zip(shortest, longest, spans, strict=True)
    counts = [least if least == most else lengths[slice(*span)] for least, most, span in pieces]
    return _Grouping(rows[edges[:-1]], spans, counts)
