"""Segment softmax on the CPU. Vectors follow memory: across the columns of [L, D], along the lines of [S]."""

import numpy as np
from torch import Tensor

from ..jit import Kernel, subroutine
from ..jit.simd import (
    LANES,
    Array,
    fma,
    lane_max,
    lane_sum,
    lanes_below,
    load,
    load_some,
    maximum,
    scratch,
    splat,
    store,
    store_some,
    where,
)
from ..jit.tiles import LOG2_E, dot, exp2
from .matrices import BLOCKS, Matrices, matrices, matrix_of
from .segments import TASK_ELEMENTS, column_maxima, group_size
from .tasks import chunk_count, find_chunk, find_group, group_count, new_result

_COLUMNS = 256  # at a time


def forward(x: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    return _run(_normalise, offsets, x)


def backward(d_out: Tensor, out: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    return _run(_differentiate, offsets, d_out, out)


def _run(kernel: Kernel, offsets: Tensor, *inputs: Tensor) -> Tensor:
    x, rows = inputs[0], offsets.numpy()
    result = new_result(x.shape)
    size = TASK_ELEMENTS if x.ndim == BLOCKS else group_size(x)
    tasks = chunk_count(rows, size) if x.ndim == BLOCKS else group_count(rows, size)
    kernel(tasks, size, *(matrices(tensor, rows) for tensor in (result, *inputs)))
    return result.to(x.dtype)


@subroutine
def _find_lines(blocks: Matrices, size: int, task: int) -> tuple[int, int, int]:
    """A row, and the range of its block's lines that start in this task's chunk."""
    row, start, stop = find_chunk(blocks.offsets, size, task)
    side = len(matrix_of(blocks, row))
    step = max(side, 1)
    return row, (start + step - 1) // step, min((stop + step - 1) // step, side)


@Kernel
def _normalise(task: int, size: int, out: Matrices, x: Matrices) -> None:
    if x.form == BLOCKS:
        row, first, last = _find_lines(x, size, task)
        weights, scores = matrix_of(out, row), matrix_of(x, row)
        for line in range(first, last):
            _normalise_line(weights[line], scores[line])
        return
    first, last = find_group(x.offsets, size, task)
    for row in range(first, last):
        weights, scores = matrix_of(out, row), matrix_of(x, row)
        if scores.shape[1] == 1 and scores.strides[0] == scores.itemsize:
            _normalise_line(weights[:, 0], scores[:, 0])
        elif len(scores):
            for at in range(0, scores.shape[1], _COLUMNS):
                _normalise_columns(weights[:, at : at + _COLUMNS], scores[:, at : at + _COLUMNS])


@subroutine
def _normalise_line(out: Array, x: Array) -> None:
    # The last, partial vector stays in a register throughout: masked stores are slow.
    whole, left = len(x) & -LANES, len(x) & (LANES - 1)
    peak = tail = where(lanes_below(left), load_some(x, (whole,), left), -np.inf)
    for at in range(0, whole, LANES):
        peak = maximum(peak, load(x, (at,)))
    shift = lane_max(peak)
    total = tail = exp2((tail - shift) * LOG2_E)
    for at in range(0, whole, LANES):
        weight = exp2((load(x, (at,)) - shift) * LOG2_E)
        store(out, (at,), weight)
        total = total + weight
    factor = splat(1) / lane_sum(total)
    for at in range(0, whole, LANES):
        store(out, (at,), load(out, (at,)) * factor)
    store_some(out, (whole,), left, tail * factor)


@subroutine
def _normalise_columns(out: Array, x: Array) -> None:
    count, width = x.shape
    peak, total = scratch((_COLUMNS,), np.float32), scratch((_COLUMNS,), np.float32)
    for at in range(0, width, LANES):
        store(peak, (at,), splat(0))
        store(total, (at,), splat(0))
    column_maxima(peak, x)
    for entry in range(count):
        for at in range(0, width, LANES):
            weight = exp2((load_some(x, (entry, at), width - at) - load(peak, (at,))) * LOG2_E)
            store_some(out, (entry, at), width - at, weight)
            store(total, (at,), load(total, (at,)) + weight)
    for at in range(0, width, LANES):
        store(total, (at,), 1.0 / load(total, (at,)))
    for entry in range(count):
        for at in range(0, width, LANES):
            store_some(
                out, (entry, at), width - at, load_some(out, (entry, at), width - at) * load(total, (at,))
            )


@Kernel
def _differentiate(task: int, size: int, d_x: Matrices, d_out: Matrices, out: Matrices) -> None:
    """d_x = out * (d_out - mean), where the mean of d_out is weighted by out."""
    if out.form == BLOCKS:
        row, first, last = _find_lines(out, size, task)
        d_scores, d_weights, weights = matrix_of(d_x, row), matrix_of(d_out, row), matrix_of(out, row)
        for line in range(first, last):
            _differentiate_line(d_scores[line], d_weights[line], weights[line])
        return
    first, last = find_group(out.offsets, size, task)
    for row in range(first, last):
        d_scores, d_weights, weights = matrix_of(d_x, row), matrix_of(d_out, row), matrix_of(out, row)
        for at in range(0, weights.shape[1], _COLUMNS):
            stop = at + _COLUMNS
            _differentiate_columns(d_scores[:, at:stop], d_weights[:, at:stop], weights[:, at:stop])


@subroutine
def _differentiate_line(d_x: Array, d_out: Array, out: Array) -> None:
    mean = dot(d_out, out)
    for at in range(0, len(out), LANES):
        left = len(out) - at
        store_some(d_x, (at,), left, load_some(out, (at,), left) * (load_some(d_out, (at,), left) - mean))


@subroutine
def _differentiate_columns(d_x: Array, d_out: Array, out: Array) -> None:
    count, width = out.shape
    mean = scratch((_COLUMNS,), np.float32)
    for at in range(0, width, LANES):
        store(mean, (at,), splat(0))
    for entry in range(count):
        for at in range(0, width, LANES):
            index, left = (entry, at), width - at
            store(
                mean,
                (at,),
                fma(load_some(d_out, index, left), load_some(out, index, left), load(mean, (at,))),
            )
    for entry in range(count):
        for at in range(0, width, LANES):
            index, left = (entry, at), width - at
            centred = load_some(d_out, index, left) - load(mean, (at,))
            store_some(d_x, index, left, load_some(out, index, left) * centred)
