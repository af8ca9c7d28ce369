"""Sum, mean and maximum of each row on the CPU. A task takes a group of whole rows."""

import numpy as np
import torch
from torch import Tensor

from ..jit import Kernel, subroutine
from ..jit.simd import LANES, Array, load_some, maximum, splat, store_some, where
from ..jit.tiles import clear
from .tasks import find_group, floats, group_count

TASK_ELEMENTS = 16384
_BAND = 16  # entries folded in a register at a time: few, so that memory is read nearly in order


def reduce(x: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    rows, size = offsets.numpy(), group_size(x)
    out = x.new_empty((len(rows) - 1, x.shape[1]), dtype=torch.float32)
    _reduce(
        group_count(rows, size), size, rows, out.numpy(), floats(x), reduction == "max", reduction == "mean"
    )
    return out.to(x.dtype)


def group_size(x: Tensor) -> int:
    """How many entries of x [L, D] make a task."""
    return TASK_ELEMENTS // max(x.shape[1], LANES) + 1


@Kernel
def _reduce(task: int, size: int, offsets: Array, out: Array, x: Array, greatest: bool, mean: bool) -> None:
    first, last = find_group(offsets, size, task)
    for row in range(first, last):
        result, entries = out[row], x[offsets[row] : offsets[row + 1]]
        if len(entries) == 0:
            clear(out[row : row + 1])
        elif greatest:
            column_maxima(result, entries)
        else:
            _column_sums(result, entries, 1 / len(entries) if mean else 1.0)


@subroutine
def column_maxima(out: Array, x: Array) -> None:
    """out [D] = the maximum of x [n, D], or NaN where there is one."""
    count, width = x.shape
    for first in range(0, count, _BAND):
        for column in range(0, width, LANES):
            left = width - column
            peak = load_some(out, (column,), left) if first else splat(-np.inf)
            for entry in range(first, min(first + _BAND, count)):
                value = load_some(x, (entry, column), left)
                peak = where(value != value, value, maximum(peak, value))
            store_some(out, (column,), left, peak)


@subroutine
def _column_sums(out: Array, x: Array, factor: float) -> None:
    count, width = x.shape
    for first in range(0, count, _BAND):
        last = min(first + _BAND, count)
        for column in range(0, width, LANES):
            left, total = width - column, splat(0)
            for entry in range(first, last):
                total = total + load_some(x, (entry, column), left)
            if first:
                total = total + load_some(out, (column,), left)
            store_some(out, (column,), left, total * factor if last == count else total)
