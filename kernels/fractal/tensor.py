"""Lists of any depth, stored as flat leaves and one `Layout` a level."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..jagged import Jagged, Layout

Integers: TypeAlias = Tensor | np.ndarray | Sequence[int]


class FractalTensor(metaclass=ABCMeta):
    """B rows laid end to end: row b is entries `offsets[b]` to `offsets[b + 1]` of `values`.

    `values` is a FractalTensor one level shallower, or a tensor [L, ...] of leaves. Over a tensor, the result
    is a `Jagged`: that is the one-level case, and counts as an instance of this class.
    """

    values: Jagged | FractalTensor
    layout: Layout

    def __new__(cls, values: Nested, offsets: Integers) -> Any:
        if not isinstance(values, Jagged | FractalTensor):
            return Jagged(values, offsets)
        nested = super().__new__(cls)
        nested.values = values
        nested.layout = Jagged(values.offsets[1:], offsets).layout
        return nested

    def __getnewargs__(self) -> tuple[Nested, Tensor]:
        return self.values, self.layout.host_offsets

    @staticmethod
    def from_lengths(leaves: Tensor, *lengths: Integers) -> Any:
        """leaves: [L, ...]. `lengths` gives the length of every list at each level, outermost first."""
        nested: Nested = leaves
        for level in reversed(lengths):
            sizes = level.tolist() if isinstance(level, Tensor) else level
            nested = FractalTensor(nested, np.cumsum([0, *sizes]))
        return nested

    @property
    def offsets(self) -> Tensor:
        """[B + 1] int64, on the leaves' device."""
        return self.layout.offsets

    @property
    def lengths(self) -> Tensor:
        """[B] int64, on the leaves' device."""
        return self.offsets.diff()

    def with_values(self, values: Nested) -> Any:
        """The same rows over other values."""
        return FractalTensor(values, self.layout.host_offsets)

    def to(self, device: torch.device | str) -> FractalTensor:
        return self.with_values(self.values.to(device))

    def unbind(self) -> tuple[Nested, ...]:
        """A view of each row."""
        offsets = self.layout.host_offsets.tolist()
        return tuple(_rows(self.values, offsets[b], offsets[b + 1]) for b in range(len(self)))

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __repr__(self) -> str:
        return f"FractalTensor({len(self)} rows of {self.values!r})"


FractalTensor.register(Jagged)
Nested: TypeAlias = Tensor | Jagged | FractalTensor


def unnest(nested: Nested) -> tuple[Tensor, list[Layout]]:
    """The flat leaves, and the layouts from the outermost in."""
    layouts = []
    while not isinstance(nested, Tensor):
        layouts.append(nested.layout)
        nested = nested.values
    return nested, layouts


def _rows(nested: Nested, start: int, stop: int) -> Nested:
    if isinstance(nested, Tensor):
        return nested[start:stop]
    offsets = nested.layout.host_offsets[start : stop + 1]
    return FractalTensor(_rows(nested.values, int(offsets[0]), int(offsets[-1])), offsets - offsets[0])
