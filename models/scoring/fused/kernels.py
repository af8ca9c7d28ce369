"""The forward pass in one kernel. A tile of tokens goes through every layer while it is in cache."""

from typing import NamedTuple

import numpy as np

from ....kernels.jit import by_type, subroutine, take_ticket
from ....kernels.jit.simd import LANES, LINE, Array, load, load_some, maximum, prefetch, scratch, splat, store
from ....kernels.jit.tiles import LOG2_E, PANEL, affine, dot, exp2, transpose, whole_vectors
from ...events import MAX_ACTIONS
from . import hstu, shallow, single, transformer
from .history_cache import PAGE, Pages
from .products import Arithmetic
from .shallow import ShallowEncoder
from .steps import MAX_WIDTH, copy
from .weights import ActionHead, Encoder, HstuEncoder

_STAGGERED = MAX_WIDTH + LINE  # rows a power of two apart would compete for a few cache sets
_BIASED, _TALL, _READOUTS = MAX_WIDTH + 1, 2 * MAX_WIDTH + 1, MAX_ACTIONS + 1

AnyEncoder = Encoder | HstuEncoder | ShallowEncoder
_remember = by_type({Encoder: transformer.remember, HstuEncoder: hstu.remember})
_advance = by_type({Encoder: transformer.advance, HstuEncoder: hstu.advance})
_conclude = by_type({Encoder: transformer.conclude, HstuEncoder: hstu.conclude})


class Histories(NamedTuple):
    columns: Array  # [5, L] as the batch has them; or [4, L] as `shallow.encode` takes them
    offsets: Array  # [B + 1]
    users: Array  # [B, W], once encoded


class Candidates(NamedTuple):
    listed: Array  # [C], indices into the rows
    out: Array  # [C, 2 + actions], as from Forward.score


class Tasks(NamedTuple):
    """Task t encodes `histories[t]`, if `encoding`, and scores the candidates `begins[t]` to `ends[t]`."""

    taken: Array  # [1], zero at first
    histories: Array
    begins: Array
    ends: Array
    encoding: bool


class Memory(NamedTuple):
    """Each worker's keys and values. A history needs a vector's worth of room after its events."""

    planes: Array  # [layers, 2 * heads, workers * room, D rounded up to whole vectors]
    room: int


def work(
    worker: int,
    tasks: Tasks,
    encoder: AnyEncoder,
    head: ActionHead,
    rows: Array,
    histories: Histories,
    candidates: Candidates,
    memory: Memory,
    pages: Pages,
    precision: Arithmetic,
) -> None:
    task = take_ticket(tasks.taken)
    while task < len(tasks.histories):
        history, begin, end = tasks.histories[task], tasks.begins[task], tasks.ends[task]
        if tasks.encoding:
            planes = memory.planes[:, :, worker * memory.room :]
            _encode(encoder, planes, rows, histories, history, pages, precision)
            user = histories.users[history]
            single.normalise(user, user)
            for at in range(len(user)):
                user[at] = user[at] * encoder.user[0, at] + encoder.user[1, at]
        if begin < end:
            _score(
                candidates.out[begin:end], head, rows, candidates.listed[begin:end], histories.users[history]
            )
        task = take_ticket(tasks.taken)


@subroutine
def _tile_tokens(left: int) -> int:
    """A last tile of a single vector could not keep the multipliers busy."""
    return PANEL - LANES if PANEL < left <= PANEL + LANES else min(PANEL, left)


@subroutine
def _prefetch_rows(rows: Array, wanted: Array) -> None:
    for index in range(len(wanted)):
        for at in range(0, rows.shape[1], LINE):
            prefetch(rows, (wanted[index], at))


@subroutine
def _encode_shallow(
    weights: ShallowEncoder,
    memory: Array,
    rows: Array,
    histories: Histories,
    history: int,
    pages: Pages,
    precision: Arithmetic,
) -> None:
    events = histories.columns[:, histories.offsets[history] : histories.offsets[history + 1]]
    shallow.encode(weights, histories.users[history], rows, events)


@subroutine
def _encode_in_tiles(
    weights: Encoder | HstuEncoder,
    memory: Array,
    rows: Array,
    histories: Histories,
    history: int,
    pages: Pages,
    precision: Arithmetic,
) -> None:
    gathered, tiles = scratch((PANEL, _STAGGERED), np.float32), scratch((4, _TALL, PANEL), np.float32)
    events = histories.columns[:, histories.offsets[history] : histories.offsets[history + 1]]
    length, width, final = events.shape[1], rows.shape[1], len(memory) - 1
    slots, found = pages.slots[pages.offsets[history] : pages.offsets[history + 1]], pages.found[history]

    restored = min(found, (length - 1) // PAGE)  # the last event's output is needed, and is not kept
    for page in range(restored):
        _copy_page(memory[:, :, page * PAGE :], pages.store[slots[page]])
    start = restored * PAGE
    while start < length:
        count = _tile_tokens(length - start)
        _prefetch_rows(rows, events[0, start + count : start + count + PANEL])
        for token in range(count):
            event = start + token
            item, action, gap = events[0, event], events[1, event], events[2, event]
            for at in range(0, width, LANES):
                left = width - at
                features = load_some(weights.actions, (action, at), left) + load_some(
                    weights.gaps, (gap, at), left
                )
                store(gathered, (token, at), load_some(rows, (item, at), left) + features)
        tile = tiles[:, :, : whole_vectors(count)]
        transpose(tile[0], gathered[:count, :width], 1.0)
        for layer in range(final + 1):
            _remember(weights, tile, layer, memory[layer], start, precision)
            if layer < final:
                _advance(weights, tile, layer, memory[layer, :, : start + count], events[4], start, precision)
        if start + count == length:
            user = histories.users[history]
            _conclude(weights, user, tile, count - 1, memory[final, :, :length], events[4], precision)
        start += count
    for page in range(found, len(slots)):
        if slots[page] >= 0:
            _copy_page(pages.store[slots[page]], memory[:, :, page * PAGE :])


_encode = by_type({Encoder: _encode_in_tiles, HstuEncoder: _encode_in_tiles, ShallowEncoder: _encode_shallow})


@subroutine
def _copy_page(out: Array, source: Array) -> None:
    for layer in range(source.shape[0]):
        for plane in range(source.shape[1]):
            copy(out[layer, plane], source[layer, plane, :PAGE])


@subroutine
def _score(out: Array, head: ActionHead, rows: Array, listed: Array, user: Array) -> None:
    gathered, tiles = scratch((PANEL, _STAGGERED), np.float32), scratch((2, _BIASED, PANEL), np.float32)
    readout, width, actions = scratch((_READOUTS, _BIASED), np.float32), rows.shape[1], len(head.user)
    _specialise(readout, head, user)

    start = 0
    while start < len(listed):
        count = _tile_tokens(len(listed) - start)
        _prefetch_rows(rows, listed[start + count : start + count + PANEL])
        for token in range(count):
            for at in range(0, width, LANES):
                store(gathered, (token, at), load_some(rows, (listed[start + token], at), width - at))
        tile = tiles[:, :, : whole_vectors(count)]
        items, inner = tile[0], tile[1]
        transpose(items, gathered[:count, :width], 1.0)
        affine(inner, readout[: 1 + actions, : width + 1], items, False)
        _softmax(inner[1 : 1 + actions])
        for token in range(count):
            out[start + token, 0], out[start + token, 1] = inner[0, token], 0
            for action in range(actions):
                out[start + token, 2 + action] = inner[1 + action, token]
        start += count


@subroutine
def _specialise(readout: Array, head: ActionHead, user: Array) -> None:
    """Given the user, the dot product and the action logits are linear in the item: one small matrix."""
    width = len(user)
    readout[0, width] = 0
    for at in range(width):
        readout[0, at] = user[at]
    for action in range(len(head.user)):
        line, of_user = readout[1 + action], head.user[action]
        line[width] = dot(user, of_user) + of_user[width]
        for at in range(width):
            line[at] = head.item[action, at] + head.pair[action, at] * user[at]


@subroutine
def _softmax(logits: Array) -> None:
    for lane in range(0, logits.shape[1], LANES):
        peak, total = splat(-np.inf), splat(0)
        for row in range(len(logits)):
            peak = maximum(peak, load(logits, (row, lane)))
        for row in range(len(logits)):
            weight = exp2((load(logits, (row, lane)) - peak) * LOG2_E)
            store(logits, (row, lane), weight)
            total = total + weight
        for row in range(len(logits)):
            store(logits, (row, lane), load(logits, (row, lane)) / total)
