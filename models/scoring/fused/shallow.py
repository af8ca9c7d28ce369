"""A transformer of one layer, with no matrix product for any event but the last.

An event's input is the sum of three rows, and a layer norm is linear apart from one scale. So its key is the
sum of three rows that were projected beforehand, times that scale. Only the last event asks, so the value
projection comes after the weighted sum.
"""

import math
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor

from ....kernels.jit import inlined, subroutine
from ....kernels.jit.simd import (
    LANES,
    LINE,
    Array,
    fma,
    lane_sum,
    load,
    load_some,
    prefetch,
    scratch,
    splat,
    store,
)
from ....kernels.jit.tiles import HIDDEN, exp2
from . import single, transformer
from .item_keys import ItemKeys
from .steps import EPSILON, MAX_WIDTH
from .weights import Encoder

_MOST_HEADS, _BLOCK, _AHEAD = 8, 32, 4
_STAGGERED = MAX_WIDTH + LINE


class ShallowEncoder(NamedTuple):
    """Within each head, keys and the query have their real parts first, and then their imaginary parts."""

    actions: Array  # [actions + 1, 2 * W]: the embedding, and then its key
    gaps: Array  # [buckets, 2 * W]
    hot_keys: Array  # [items, W], and so is the next; see ItemKeys
    cold_keys: Array
    key_bias: Array
    turns: Array  # [positions, D]: cosines, and then sines
    query: Array  # [W, W + 1]
    value: Array  # [W, W + 1]
    last: Array  # as in Encoder, and so are the next two
    last_shrink: Array
    user: Array


def can_be_shallow(encoder: object) -> TypeGuard[Encoder]:
    """`encoder` must be in float32."""
    if not isinstance(encoder, Encoder) or len(encoder.key_value) != 1:
        return False
    size = len(encoder.turns)
    return size % (2 * LANES) == 0 and encoder.gaps.shape[1] // size <= _MOST_HEADS


def as_shallow(encoder: Encoder, table: Tensor, by_count: Array) -> tuple[ShallowEncoder, ItemKeys]:
    width, size = table.shape[1], len(encoder.turns)
    order = np.arange(width).reshape(-1, size // 2, 2).transpose(0, 2, 1).ravel()
    key_value = encoder.key_value[0].astype(np.float64)
    key_value[:, :-1] -= key_value[:, :-1].mean(1, keepdims=True)  # which takes the input's mean off
    keys, value = key_value[order].astype(np.float32), key_value[width:].astype(np.float32)

    def keys_of(inputs: Array) -> Array:
        return (torch.from_numpy(inputs) @ torch.from_numpy(keys[:, :-1]).T).numpy()

    items = ItemKeys(keys[:, :-1], table, by_count)
    shallow = ShallowEncoder(
        np.hstack([encoder.actions, keys_of(encoder.actions)]),
        np.hstack([encoder.gaps, keys_of(encoder.gaps)]),
        items.hot,
        items.hot[:0],
        keys[:, -1].copy(),
        encoder.turns[order[:size]].T.copy(),
        encoder.last[order],
        value,
        encoder.last,
        encoder.last_shrink,
        encoder.user,
    )
    return shallow, items


@subroutine
def encode(weights: ShallowEncoder, out: Array, rows: Array, events: Array) -> None:
    """`out` becomes the last event's output. events: [4, n], the item, action, gap and key's place."""
    width, size, length = len(out), weights.turns.shape[1], events.shape[1]
    room, mixed = scratch((3, MAX_WIDTH), np.float32), scratch((_MOST_HEADS, MAX_WIDTH), np.float32)
    normed, q, attended = room[0, :width], room[1, :width], room[2, :width]
    item, action, gap = events[0, length - 1], events[1, length - 1], events[2, length - 1]
    for at in range(width):
        out[at] = rows[item, at] + weights.actions[action, at] + weights.gaps[gap, at]
    single.normalise(normed, out)
    single.linear(q, weights.query, normed, False)
    for head in range(0, width, size):
        for pair in range(size // 2):
            cosine, sine = weights.turns[length - 1, pair], weights.turns[length - 1, size // 2 + pair]
            real, imaginary = q[head + pair], q[head + size // 2 + pair]
            q[head + pair] = real * cosine - imaginary * sine
            q[head + size // 2 + pair] = real * sine + imaginary * cosine
    _attend(mixed[: width // size, :width], q, weights, rows, events)
    for head in range(width // size):
        at = head * size
        single.linear(attended[at : at + size], weights.value[at : at + size], mixed[head, :width], False)
    transformer.finish(weights, out, attended)


@subroutine
def _attend(mixed: Array, q: Array, weights: ShallowEncoder, rows: Array, events: Array) -> None:
    """mixed [heads, W] becomes the scaled inputs, averaged by each head's attention."""
    inputs, scales = scratch((_BLOCK, _STAGGERED), np.float32), scratch((_BLOCK,), np.float32)
    scores, running = scratch((_MOST_HEADS, _BLOCK), np.float32), scratch((2, _MOST_HEADS), np.float32)
    (heads, width), length, peaks, totals = mixed.shape, events.shape[1], running[0], running[1]
    for head in range(heads):
        peaks[head], totals[head] = HIDDEN / 2, 0
    for first in range(0, length, _BLOCK):
        count = min(_BLOCK, length - first)
        for token in range(count):
            ahead = min(first + token + _AHEAD, length - 1)
            for at in range(0, width, LINE):
                prefetch(rows, (events[0, ahead], at))
                prefetch(weights.hot_keys, (max(0, events[3, ahead]), at))
            scales[token] = _read_event(
                inputs[token], scores[:, token], q, weights, rows, events, first + token
            )
        for head in range(heads):
            own, peak = scores[head], peaks[head]
            for token in range(count):
                peak = max(peak, own[token])
            for token in range(0, count, LANES):
                store(own, (token,), exp2(load_some(own, (token,), count - token) - peak))
            decay = np.float32(2) ** (peaks[head] - peak)
            total = totals[head] * decay
            for token in range(count):
                total += own[token]
                own[token] *= scales[token]
            peaks[head], totals[head] = peak, total
            for at in range(0, width, 2 * LANES):
                low = load(mixed, (head, at)) * decay if first else splat(0)
                high = load(mixed, (head, at + LANES)) * decay if first else splat(0)
                for token in range(count):
                    low = fma(load(inputs, (token, at)), own[token], low)
                    high = fma(load(inputs, (token, at + LANES)), own[token], high)
                store(mixed, (head, at), low)
                store(mixed, (head, at + LANES), high)
    for head in range(heads):
        for at in range(0, width, LANES):
            store(mixed, (head, at), load(mixed, (head, at)) / totals[head])


@inlined
def _read_event(
    x: Array, scores: Array, q: Array, weights: ShallowEncoder, rows: Array, events: Array, event: int
) -> Any:
    """Fills in the event's input, and its score in each head. Returns the scale of its layer norm."""
    width, size = len(q), weights.turns.shape[1]
    item, action, gap = events[0, event], events[1, event], events[2, event]
    place = events[3, event]
    key = weights.hot_keys[place] if place >= 0 else weights.cold_keys[~place]
    total = squares = splat(0)
    for at in range(0, width, LANES):
        given = load(rows, (item, at)) + load(weights.actions, (action, at)) + load(weights.gaps, (gap, at))
        store(x, (at,), given)
        total = total + given
    mean = lane_sum(total) / np.float32(width)
    for at in range(0, width, LANES):
        centred = load(x, (at,)) - mean
        squares = fma(centred, centred, squares)
    scale = np.float32(1) / math.sqrt(lane_sum(squares) / np.float32(width) + np.float32(EPSILON))
    for head in range(width // size):
        score = splat(0)
        for pair in range(0, size // 2, LANES):
            at, other = head * size + pair, head * size + size // 2 + pair
            real = _key(weights, key, action, gap, at, scale)
            imaginary = _key(weights, key, action, gap, other, scale)
            along = fma(real, load(q, (at,)), imaginary * load(q, (other,)))
            across = real * load(q, (other,)) - imaginary * load(q, (at,))
            cosine, sine = load(weights.turns, (event, pair)), load(weights.turns, (event, size // 2 + pair))
            score = score + fma(along, cosine, across * sine)
        scores[head] = lane_sum(score)
    return scale


@inlined
def _key(weights: ShallowEncoder, of_item: Array, action: int, gap: int, at: int, scale: Any) -> Any:
    width = len(weights.key_bias)
    features = load(weights.actions, (action, width + at)) + load(weights.gaps, (gap, width + at))
    return fma(load(of_item, (at,)) + features, scale, load(weights.key_bias, (at,)))
