"""Steps on one token's vector, with its features in the lanes: in a tile, all lanes but one would be idle."""

import math

import numpy as np

from ....kernels.jit import subroutine
from ....kernels.jit.simd import (
    LANES,
    Array,
    fma,
    lane_sum,
    load,
    load_some,
    scratch,
    splat,
    store,
    store_some,
)
from ....kernels.jit.tiles import HIDDEN, TILE_KEYS, dot, exp2
from .steps import EPSILON


@subroutine
def linear(out: Array, matrix: Array, x: Array, accumulate: bool) -> None:
    whole = len(matrix) & -4 if len(x) % LANES == 0 else 0
    for row in range(0, whole, 4):  # four sums side by side keep the multipliers busy
        a = b = c = d = splat(0)
        for at in range(0, len(x), LANES):
            given = load(x, (at,))
            a, b = fma(load(matrix, (row, at)), given, a), fma(load(matrix, (row + 1, at)), given, b)
            c, d = fma(load(matrix, (row + 2, at)), given, c), fma(load(matrix, (row + 3, at)), given, d)
        sums = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
        for at in range(4):
            out[row + at] = (
                sums[at] + matrix[row + at, len(x)] + (out[row + at] if accumulate else np.float32(0))
            )
    for row in range(whole, len(matrix)):
        out[row] = dot(x, matrix[row]) + matrix[row, len(x)] + (out[row] if accumulate else np.float32(0))


@subroutine
def normalise(out: Array, x: Array) -> None:
    mean = np.float32(0)
    for at in range(len(x)):
        mean += x[at]
    mean /= np.float32(len(x))
    for at in range(len(x)):
        out[at] = x[at] - mean
    scale = np.float32(1 / math.sqrt(dot(out, out) / len(x) + EPSILON))
    for at in range(len(x)):
        out[at] *= scale


@subroutine
def rotate(x: Array, turns: Array, position: int) -> None:
    for pair in range(0, len(turns), 2):
        cosine, sine = turns[pair, position], turns[pair + 1, position]
        for at in range(pair, len(x), len(turns)):
            x[at], x[at + 1] = x[at] * cosine - x[at + 1] * sine, x[at] * sine + x[at + 1] * cosine


@subroutine
def attend(out: Array, q: Array, keys: Array, values: Array) -> None:
    """One head. keys and values: [n, D rounded up to whole vectors]."""
    scores, peak, total = scratch((TILE_KEYS,), np.float32), np.float32(HIDDEN / 2), np.float32(0)
    for first in range(0, len(keys), TILE_KEYS):
        count, old_peak = min(TILE_KEYS, len(keys) - first), peak
        for key in range(count):
            scores[key] = dot(q, keys[first + key])
            peak = max(peak, scores[key])
        for key in range(0, count, LANES):
            store(scores, (key,), exp2(load_some(scores, (key,), count - key) - peak))
        decay = np.float32(2) ** (old_peak - peak)
        total *= decay
        for key in range(count):
            total += scores[key]
        for at in range(0, len(out), LANES):
            mixed = load_some(out, (at,), len(out) - at) * decay if first else splat(0)
            for key in range(count):
                mixed = fma(load(values, (first + key, at)), scores[key], mixed)
            store_some(out, (at,), len(out) - at, mixed)
    for at in range(len(out)):
        out[at] /= total
