"""Cutting a jagged batch into tasks for a kernel, and making the arrays that it reads and fills."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..jit import subroutine
from ..jit.simd import Array

_FRESH_NUMBERS = 8 << 20  # from 32 MB, glibc maps new memory for every allocation


def new_result(shape: Sequence[int]) -> Tensor:
    """Uninitialised float32. In a large one, page faults would take longer than the kernel."""
    if math.prod(shape) < _FRESH_NUMBERS:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, and torch does not


def floats(tensor: Tensor) -> Array:
    """`tensor` as a float32 array whose last axis is contiguous; a view where possible."""
    tensor = tensor.detach().float()
    return (tensor if tensor.stride(-1) == 1 else tensor.contiguous()).numpy()


def chunk_count(offsets: Array, size: int) -> int:
    """How many indices `find_chunk` needs to cover every row in chunks of `size`."""
    return int(offsets[-1]) // size + len(offsets) - 1


@subroutine
def find_chunk(offsets: Array, size: int, index: int) -> tuple[int, int, int]:
    """The row of a chunk, and its start and stop within that row. A row's last chunk may be empty."""
    # Row b's chunks are numbered from offsets[b] // size + b, so no table of chunks is needed.
    row, after = 0, len(offsets) - 1
    while after - row > 1:
        middle = (row + after) >> 1
        if offsets[middle] // size + middle <= index:
            row = middle
        else:
            after = middle
    length = offsets[row + 1] - offsets[row]
    start = min((index - offsets[row] // size - row) * size, length)
    return row, start, min(start + size, length)


def group_count(offsets: Array, size: int) -> int:
    """How many indices `find_group` needs to cover every row."""
    return (int(offsets[-1]) + len(offsets) - 2) // size + 1


@subroutine
def find_group(offsets: Array, size: int, index: int) -> tuple[int, int]:
    """A range of whole rows with about `size` entries in all. A row counts as one entry more than it has."""
    return _first_row_from(offsets, index * size), _first_row_from(offsets, (index + 1) * size)


@subroutine
def _first_row_from(offsets: Array, place: int) -> int:
    row, after = 0, len(offsets) - 1
    while row < after:
        middle = (row + after) >> 1
        if offsets[middle] + middle < place:
            row = middle + 1
        else:
            after = middle
    return row
