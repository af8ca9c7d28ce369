"""A batch of rows of different lengths, stored without padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class Layout(NamedTuple):
    """Where the rows lie. It keeps what launches need on the host, so no operator waits for the device."""

    offsets: Tensor
    host_offsets: Tensor
    max_length: int
    squares: int | None = None  # the sum of the squared lengths, if it has been counted

    def resized(self, resize: Callable[[Tensor], Tensor], max_length: int) -> Layout:
        """The layout with `resize(lengths)`. Host and device each work it out, so nothing is copied."""

        def rebuild(offsets: Tensor) -> Tensor:
            return functional.pad(resize(offsets.diff()).cumsum(0), (1, 0))

        host = rebuild(self.host_offsets)
        return Layout(host if self.offsets.is_cpu else rebuild(self.offsets), host, max_length)


class Jagged:
    """B rows laid end to end: row b is `values[offsets[b]:offsets[b + 1]]`.

    values: [L, ...]. offsets: [B + 1] integers that rise from 0 to L, on the host or on any device.
    They are checked and copied here, once; `with_values` reuses them for free.
    """

    values: Tensor
    layout: Layout

    def __init__(self, values: Tensor, offsets: Tensor | np.ndarray | Sequence[int]) -> None:
        if not isinstance(values, Tensor) or values.ndim == 0:
            raise TypeError("values must be a tensor with at least one dimension")
        host = np.asarray(offsets.detach().cpu() if isinstance(offsets, Tensor) else offsets)
        if host.ndim != 1 or host.size == 0:
            raise ValueError(f"offsets must have the shape [rows + 1], not {list(host.shape)}")
        if host.dtype.kind not in "iu":
            raise TypeError(f"offsets must be integers, not {host.dtype}")
        host = host.astype(np.int64)
        lengths = host[1:] - host[:-1]
        if host[0] != 0:
            raise ValueError(f"offsets must start at 0, not {host[0]}")
        if (falls := host[1:] < host[:-1]).any():
            row = falls.argmax()
            raise ValueError(
                f"offsets must not decrease, but row {row} runs from {host[row]} to {host[row + 1]}"
            )
        if host[-1] != len(values):
            raise ValueError(f"offsets must end at len(values), {len(values)}, not {host[-1]}")
        on_host = torch.from_numpy(host)
        on_device = on_host.to(values.device, non_blocking=True)
        self.values = values
        self.layout = Layout(on_device, on_host, int(lengths.max(initial=0)), int(lengths @ lengths))

    @staticmethod
    def from_lengths(values: Tensor, lengths: Tensor | np.ndarray | Sequence[int]) -> Jagged:
        sizes = lengths.tolist() if isinstance(lengths, Tensor | np.ndarray) else lengths
        return Jagged(values, list(accumulate(sizes, initial=0)))

    @staticmethod
    def from_rows(rows: Sequence[Tensor]) -> Jagged:
        return Jagged.from_lengths(torch.cat(list(rows)), [len(row) for row in rows])

    @staticmethod
    def from_padded(padded: Tensor, lengths: Jagged | Tensor | np.ndarray | Sequence[int]) -> Jagged:
        """The start of each row of padded [B, N, ...]. `lengths` may be a Jagged, whose rows are reused."""
        if not isinstance(lengths, Jagged):
            total = max(int(torch.as_tensor(lengths).sum()), 0)
            lengths = Jagged.from_lengths(padded.new_empty((total, 0)), lengths)
        if padded.ndim < 2 or padded.shape[0] != len(lengths) or padded.shape[1] < lengths.layout.max_length:
            raise ValueError(
                f"the padded tensor must have the shape [{len(lengths)}, at least "
                f"{lengths.layout.max_length}, ...], not {list(padded.shape)}"
            )
        places = lengths.places(padded.shape[1] * torch.arange(len(lengths), device=lengths.values.device))
        return lengths.with_values(padded.flatten(0, 1).index_select(0, places))

    @staticmethod
    def from_nested(nested: Tensor) -> Jagged:
        """From a `torch.nested` tensor [B, j, ...], sharing its values if they are packed."""
        if not nested.is_nested:
            raise TypeError("from_nested takes a torch.nested tensor")
        if nested.layout != torch.jagged:
            return Jagged.from_rows(nested.unbind())
        if type(nested.shape[1]) is int:
            raise ValueError(f"the ragged axis must be the second, but the shape is {list(nested.shape)}")
        parts: Any = nested
        if parts.lengths() is None:
            return Jagged(parts.values(), parts.offsets())
        return Jagged.from_rows(nested.unbind())

    @property
    def offsets(self) -> Tensor:
        """[B + 1] int64, on the values' device."""
        return self.layout.offsets

    @property
    def lengths(self) -> Tensor:
        """[B] int64, on the values' device."""
        return self.offsets.diff()

    def with_values(self, values: Tensor) -> Jagged:
        """The same rows over other values [L, ...]."""
        if values.shape[:1] != self.values.shape[:1] or values.device != self.values.device:
            raise ValueError(
                f"the new values must have {self.values.shape[0]} entries on {self.values.device}, "
                f"not the shape {list(values.shape)} on {values.device}"
            )
        return assemble(values, self.layout)

    def to(self, device: torch.device | str) -> Jagged:
        return assemble(self.values.to(device), self.layout._replace(offsets=self.offsets.to(device)))

    def to_padded(self, length: int | None = None, fill: float = 0) -> Tensor:
        """[B, length, ...] with `fill` after each row. `length` defaults to the longest row's."""
        if length is None:
            length = self.layout.max_length
        elif length < self.layout.max_length:
            raise ValueError(f"length is {length}, but the longest row has {self.layout.max_length} entries")
        shape = self.values.shape[1:]
        places = self.places(length * torch.arange(len(self), device=self.values.device))
        padded = self.values.new_full((len(self) * length, *shape), fill).index_copy_(0, places, self.values)
        return padded.view(len(self), length, *shape)

    def to_nested(self) -> Tensor:
        """A `torch.nested` tensor [B, j, ...] over the same values."""
        longest = self.layout.max_length
        return torch.nested.nested_tensor_from_jagged(self.values, self.offsets, max_seqlen=longest)

    def places(self, starts: Tensor) -> Tensor:
        """[L]: the index that each entry would have if row b began at `starts[b]`."""
        total = self.values.shape[0]
        shifts = (starts - self.offsets[:-1]).repeat_interleave(self.lengths, output_size=total)
        return shifts + torch.arange(total, device=shifts.device)

    def unbind(self) -> tuple[Tensor, ...]:
        """A view of each row."""
        return self.values.split(self.layout.host_offsets.diff().tolist()) if len(self) else ()

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __repr__(self) -> str:
        values = self.values
        return f"Jagged({len(self)} rows, values {list(values.shape)}, {values.dtype}, {values.device})"


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def assemble(values: Tensor, layout: Layout) -> Jagged:
    """A Jagged from parts that are known to agree."""
    jagged = object.__new__(Jagged)
    jagged.values, jagged.layout = values, layout
    return jagged
