"""Handing a value to a block of operators, one piece of the block's rows at a time."""

from collections.abc import Iterable
from enum import Enum
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..jagged import Jagged
from ..matmul import jagged_dense_bmm
from .spaces import Space, Value, beside, offsets_of, take


class Form(Enum):
    SHARED = "one leaf for all rows"
    RUNS = "one leaf for each run of neighbouring rows"
    FULL = "a leaf for each row"


class Runs(NamedTuple):
    """Leaf g of `data` serves the next `counts[g]` rows. An int counts for every run."""

    data: Tensor
    counts: int | ndarray

    def spread(self) -> Tensor:
        """[n, ...], a leaf for each row."""
        if isinstance(self.counts, int) and self.counts == 1:
            return self.data
        return self.data.index_select(0, beside(self.data, np.arange(len(self.data)).repeat(self.counts)))

    def combine(self, x: Tensor, method: str) -> Tensor:
        """`x.method(self.spread())` for x: [n, ...]. Equal runs broadcast instead."""
        if not isinstance(self.counts, int) or self.counts == 1:
            return getattr(x, method)(self.spread())
        grouped = x.view(self.data.shape[0], self.counts, *x.shape[1:])
        return getattr(grouped, method)(self.data.unsqueeze(1)).flatten(0, 1)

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


def feed(value: Value, form: Form, space: Space, bounds: ndarray) -> Iterable[Any]:
    """`value` for rows `bounds[p]` to `bounds[p + 1]` of `space`, for each piece p. No piece may be empty."""
    pieces = len(bounds) - 1
    if form is Form.FULL:
        data = value.over(space)
        return (data,) if pieces == 1 else data.split(np.diff(bounds).tolist())
    if form is Form.RUNS:
        return _runs(value.data, value.rows(space), bounds)
    if value.data.shape[0] == 1:
        return repeat(value.data.squeeze(0), pieces)
    rows = value.rows(space)[bounds[:-1]]
    if (rows == rows[0]).all():
        return repeat(value.data[int(rows[0])], pieces)
    return take(value.data, rows).unbind()


def _runs(data: Tensor, rows: ndarray, bounds: ndarray) -> Iterable[Runs]:
    changes = np.ones(len(rows) + 1, bool)
    changes[1:-1] = rows[1:] != rows[:-1]
    changes[bounds] = True
    edges = changes.nonzero()[0]
    sources, counts, cuts = rows[edges[:-1]], edges[1:] - edges[:-1], edges.searchsorted(bounds)
    shortest, longest = (pick.reduceat(counts, cuts[:-1]).tolist() for pick in (np.minimum, np.maximum))
    spans = list(pairwise(cuts.tolist()))
    # One gather serves all pieces unless it would repeat rows. Vectors that need a gradient are gathered
    # at once even then, because each gather's backward pass fills a whole copy of `data`.
    if len(sources) <= len(data) or (data.requires_grad and torch.is_grad_enabled() and data.ndim <= 2):
        leaves = take(data, sources).split([stop - start for start, stop in spans])
    else:
        leaves = (take(data, sources[start:stop]) for start, stop in spans)
    for piece, least, most, (start, stop) in zip(leaves, shortest, longest, spans, strict=True):
        yield Runs(piece, least if least == most else counts[start:stop])
