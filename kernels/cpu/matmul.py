"""The jagged matrix product on the CPU. A task computes a band of lines of one row's result."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..jit import Kernel, subroutine, tiles
from ..jit.simd import LANES, Array, scratch
from .matrices import BLOCKS, DENSE, Matrices, matrices, matrix_of
from .tasks import chunk_count, find_chunk, new_result

TASK_LINES = 192
DEPTH = 256  # steps of the inner axis at a time, so that both operands stay in L2
TRANSPOSED_DEPTH = 64  # a transposed operand takes a cache line for every step, and needs L1
PACKED_COLUMNS = 4 * tiles.PANEL
_PACKED_STRIDE = PACKED_COLUMNS + LANES  # not a power of two, which would crowd a few cache sets


def matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    block_offsets: Tensor | None,
    max_length: int,
    transpose_a: bool,
    transpose_b: bool,
    shape: Sequence[int],
) -> Tensor:
    out = new_result(shape)
    rows = offsets.numpy()
    blocks = rows if block_offsets is None else block_offsets.numpy()
    line_offsets = np.arange(len(rows)) * shape[1] if out.ndim == DENSE else rows
    operands = (matrices(x, blocks if x.ndim == BLOCKS else rows) for x in (out, a, b))
    _multiply(chunk_count(line_offsets, TASK_LINES), line_offsets, *operands, transpose_a, transpose_b)
    return out.to(a.dtype)


@Kernel
def _multiply(
    task: int,
    line_offsets: Array,
    out: Matrices,
    a: Matrices,
    b: Matrices,
    transpose_a: bool,
    transpose_b: bool,
) -> None:
    row, start, stop = find_chunk(line_offsets, TASK_LINES, task)
    if start == stop:
        return
    result, left, right = matrix_of(out, row)[start:stop], matrix_of(a, row), matrix_of(b, row)
    left = (left.T if transpose_a else left)[start:stop]
    depth = TRANSPOSED_DEPTH if transpose_a or transpose_b else DEPTH
    for first in range(0, max(left.shape[1], 1), depth):  # an empty inner axis still writes zeros
        last = first + depth
        if transpose_b:
            _times_transposed(result, left[:, first:last], right[:, first:last], first > 0)
        else:
            tiles.matmul(result, left[:, first:last], right[first:last], first > 0)


@subroutine
def _times_transposed(out: Array, a: Array, b: Array, accumulate: bool) -> None:
    """out [M, N] = a [M, K] @ b [N, K].T, for K up to TRANSPOSED_DEPTH."""
    packed = scratch((TRANSPOSED_DEPTH, _PACKED_STRIDE), np.float32)
    for first in range(0, len(b), PACKED_COLUMNS):
        last = first + PACKED_COLUMNS
        tiles.transpose(packed, b[first:last], 1.0)
        tiles.matmul(out[:, first:last], a, packed, accumulate)
