"""A batch of rows of different lengths, stored without padding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Layout(NamedTuple):
    """Where the rows lie. It keeps what launches need on the host, so no operator waits for the device."""

    offsets: Tensor
    host_offsets: Tensor
    max_length: int  # no row is longer
    squares: int  # the sum of the squared lengths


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

    def unbind(self) -> tuple[Tensor, ...]:
        """A view of each row."""
        return self.values.split(self.layout.host_offsets.diff().tolist()) if len(self) else ()

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __repr__(self) -> str:
        values = self.values
        return f"Jagged({len(self)} rows, values {list(values.shape)}, {values.dtype}, {values.device})"


def assemble(values: Tensor, layout: Layout) -> Jagged:
    """A Jagged from parts that are known to agree."""
    jagged = object.__new__(Jagged)
    jagged.values, jagged.layout = values, layout
    return jagged
