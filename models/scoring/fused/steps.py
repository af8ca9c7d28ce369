"""An attention network's steps on a tile [features, lanes] that holds one token in each SIMD lane.

Norms and softmax then need no step across lanes, and every product is weights times tile.
"""

import math

import numpy as np

from ....kernels.jit import subroutine
from ....kernels.jit.simd import LANES, Array, fma, lanes_below, load, scratch, splat, store, where
from ....kernels.jit.tiles import (
    HIDDEN,
    LOG2_E,
    PANEL,
    TILE_KEYS,
    advance_softmax,
    sigmoid,
    transpose,
)
from .products import Arithmetic, mix_values, score_keys

MAX_WIDTH = 256
EPSILON = 1e-5  # torch's, in LayerNorm


@subroutine
def keep(memory: Array, key_value: Array, size: int) -> None:
    """Copy a tile of keys and then values into memory [2 * heads, room, D]."""
    for plane in range(len(memory)):
        transpose(memory[plane], key_value[plane * size : (plane + 1) * size], 1.0)


@subroutine
def silu(x: Array) -> None:
    for feature in range(len(x)):
        for lane in range(0, x.shape[1], LANES):
            store(x, (feature, lane), load(x, (feature, lane)) * sigmoid(load(x, (feature, lane)) * LOG2_E))


@subroutine
def normalise(out: Array, x: Array, width: int) -> None:
    scales = scratch((LANES,), np.float32)
    for lane in range(0, x.shape[1], LANES):
        total = squares = splat(0)
        for feature in range(width):
            total = total + load(x, (feature, lane))
        mean = total * (1 / width)
        for feature in range(width):
            centred = load(x, (feature, lane)) - mean
            squares = fma(centred, centred, squares)
        store(scales, (0,), fma(squares, 1 / width, EPSILON))
        for index in range(LANES):
            scales[index] = np.float32(1) / math.sqrt(scales[index])
        scale = load(scales, (0,))
        for feature in range(width):
            store(out, (feature, lane), (load(x, (feature, lane)) - mean) * scale)


@subroutine
def rotate(x: Array, width: int, turns: Array, position: int) -> None:
    """Lane i stands at `position + i`."""
    for pair in range(0, len(turns), 2):
        for lane in range(0, x.shape[1], LANES):
            cosine, sine = load(turns, (pair, position + lane)), load(turns, (pair + 1, position + lane))
            for feature in range(pair, width, len(turns)):
                real, imaginary = load(x, (feature, lane)), load(x, (feature + 1, lane))
                store(x, (feature, lane), real * cosine - imaginary * sine)
                store(x, (feature + 1, lane), fma(real, sine, imaginary * cosine))


@subroutine
def attend(out: Array, q: Array, memory: Array, position: int, precision: Arithmetic) -> None:
    """memory: [2 * heads, n, D], keys and then values. Lane i sees them up to `position + i`."""
    buffer, running = scratch((TILE_KEYS, PANEL), np.float32), scratch((3, PANEL), np.float32)
    peak, total, decay = running[0], running[1], running[2]
    planes, count, size = memory.shape
    heads, lanes = planes // 2, q.shape[1]
    for head in range(heads):
        result = out[head * size : (head + 1) * size]
        for lane in range(0, lanes, LANES):
            store(peak, (lane,), splat(HIDDEN / 2))
            store(total, (lane,), splat(0))
        for first in range(0, count, TILE_KEYS):
            last = min(first + TILE_KEYS, count)
            scores = buffer[: last - first, :lanes]
            score_keys(precision, scores, memory[head, first:last], q[head * size : (head + 1) * size])
            for key in range(max(first, position + 1), last):
                for lane in range(0, lanes, LANES):
                    # Choosing between HIDDEN and the score would become a masked store, which is slow on AMD.
                    penalty = where(lanes_below(key - position - lane), HIDDEN, splat(0))
                    store(scores, (key - first, lane), load(scores, (key - first, lane)) + penalty)
            advance_softmax(scores, peak, total, decay)
            if first:
                _scale_lanes(result, decay)
            mix_values(precision, result, memory[heads + head, first:last], scores, first > 0)
        for lane in range(0, lanes, LANES):
            store(total, (lane,), splat(1) / load(total, (lane,)))
        _scale_lanes(result, total)


@subroutine
def _scale_lanes(x: Array, factors: Array) -> None:
    for lane in range(0, x.shape[1], LANES):
        factor = load(factors, (lane,))
        for feature in range(x.shape[0]):
            store(x, (feature, lane), load(x, (feature, lane)) * factor)


@subroutine
def copy(out: Array, source: Array) -> None:
    """The rows' length must be whole vectors."""
    for row in range(source.shape[0]):
        for column in range(0, source.shape[1], LANES):
            store(out, (row, column), load(source, (row, column)))
