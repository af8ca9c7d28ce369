"""A transformer's layer, on a tile [4, features, lanes] whose first part is the layer's input."""

from typing import Any

import numpy as np

from ....kernels.jit import subroutine
from ....kernels.jit.simd import LANES, Array, load, maximum, scratch, splat, store
from . import single
from .products import Arithmetic, linear
from .steps import MAX_WIDTH, attend, keep, normalise, rotate
from .weights import Encoder

_WIDEST = 2 * MAX_WIDTH


@subroutine
def remember(
    weights: Encoder, tile: Array, layer: int, memory: Array, position: int, precision: Arithmetic
) -> None:
    """Write the keys and values. tile[1] is left holding the input, normalised."""
    width = weights.gaps.shape[1]
    x, normed, key_value = tile[0], tile[1, : width + 1], tile[2]
    normalise(normed, x, width)
    linear(precision, key_value, weights.key_value[layer], normed, False)
    rotate(key_value, width, weights.turns, position)
    keep(memory[:, position:], key_value, len(weights.turns))


@subroutine
def advance(
    weights: Encoder,
    tile: Array,
    layer: int,
    memory: Array,
    times: Array,
    position: int,
    precision: Arithmetic,
) -> None:
    """The rest of the layer, after `remember`: tile[0] becomes its output."""
    width = weights.gaps.shape[1]
    x, normed, inner, attended = tile[0], tile[1, : width + 1], tile[2], tile[3, : width + 1]
    linear(precision, inner, weights.query[layer], normed, False)
    rotate(inner, width, weights.turns, position)
    attend(attended, inner, memory[:, :, : len(weights.turns)], position, precision)
    linear(precision, x, weights.project[layer], attended, True)
    normalise(normed, x, width)
    linear(precision, inner, weights.expand[layer], normed, False)
    active = tile[3, : 2 * width + 1]  # in place, this would become a masked store, which is slow on AMD
    for feature in range(2 * width):
        for lane in range(0, x.shape[1], LANES):
            store(active, (feature, lane), maximum(load(inner, (feature, lane)), splat(0)))
    linear(precision, x, weights.shrink[layer], active, True)


@subroutine
def conclude(
    weights: Encoder, out: Array, tile: Array, lane: int, memory: Array, times: Array, precision: Arithmetic
) -> None:
    """`advance` for the last layer, whose output is read for the last event alone. That is in `lane`."""
    room, width, size = scratch((3, MAX_WIDTH), np.float32), len(out), len(weights.turns)
    normed, q, attended = room[0, :width], room[1, :width], room[2, :width]
    for at in range(width):
        out[at], normed[at] = tile[0, at, lane], tile[1, at, lane]
    single.linear(q, weights.last[:width], normed, False)
    single.rotate(q, weights.turns, memory.shape[1] - 1)
    for head in range(width // size):
        at, keys, values = head * size, memory[head], memory[len(memory) // 2 + head]
        single.attend(attended[at : at + size], q[at : at + size], keys, values)
    finish(weights, out, attended)


@subroutine
def finish(weights: Any, out: Array, attended: Array) -> None:
    """The last layer after its attention, for one event. `out` holds the layer's input."""
    room, width = scratch((2, _WIDEST), np.float32), len(out)
    normed, inner = room[0, :width], room[1, : 2 * width]
    single.linear(out, weights.last[width : 2 * width], attended, True)
    single.normalise(normed, out)
    single.linear(inner, weights.last[2 * width :], normed, False)
    for at in range(2 * width):
        inner[at] = max(inner[at], np.float32(0))
    single.linear(out, weights.last_shrink, inner, True)
