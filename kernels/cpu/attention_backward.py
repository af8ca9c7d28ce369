"""Jagged flash attention on the CPU: the backward pass, which recomputes each block of weights.

One task owns a whole row and head, so nothing is shared and the result does not depend on scheduling.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..attention_spec import MAX_HEAD_SIZE, AttentionSpec
from ..jit import Kernel, subroutine
from ..jit.simd import LANES, Array, load, scratch, store
from ..jit.tiles import LOG2_E, PANEL, clear, dot, exp2, matmul, sigmoid, transpose, whole_vectors
from .attention_scores import (
    Rules,
    Tile,
    describe_tile,
    fill_scores,
    position_buckets,
    rules_of,
    time_buckets,
)
from .tasks import floats

TILE_QUERIES = max(PANEL, 48)
TILE_KEYS = 64


class _Gradients(NamedTuple):
    q: Array
    k: Array
    v: Array
    position_bias: Array  # [B, H, buckets], summed over B afterwards
    time_bias: Array


def backward(
    d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_total: Tensor, spec: AttentionSpec
) -> tuple[Tensor, ...]:
    """Gradients of q, k, v and the two bias tables."""
    rules = rules_of(spec)
    rows, heads = len(rules.q_offsets) - 1, q.shape[1]
    d_inputs = [x.new_empty(x.shape, dtype=torch.float32) for x in (q, k, v)]
    d_tables = [
        q.new_zeros((rows, *t.shape), dtype=torch.float32) for t in (rules.position_bias, rules.time_bias)
    ]
    largest_first = np.argsort(-np.diff(rules.q_offsets) * np.diff(rules.k_offsets))
    gradients = _Gradients(*(d.numpy() for d in d_inputs + d_tables))
    _differentiate(
        rows * heads, largest_first, *map(floats, (d_out, q, k, v, out, log_total)), rules, gradients
    )
    return *(d.to(q.dtype) for d in d_inputs), *(d.sum(0) for d in d_tables)


@Kernel
def _differentiate(
    task: int,
    order: Array,
    d_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    log_total: Array,
    rules: Rules,
    d: _Gradients,
) -> None:
    q_buffer = scratch((MAX_HEAD_SIZE, TILE_QUERIES), np.float32)
    d_out_buffer = scratch((MAX_HEAD_SIZE, TILE_QUERIES), np.float32)
    weight_buffer = scratch((TILE_KEYS, TILE_QUERIES), np.float32)
    d_score_buffer = scratch((TILE_KEYS, TILE_QUERIES), np.float32)
    spans, times = scratch((3, TILE_QUERIES), np.int32), scratch((TILE_QUERIES,), np.int64)
    log_totals, d_mean = scratch((TILE_QUERIES,), np.float32), scratch((TILE_QUERIES,), np.float32)

    rank, head = divmod(task, q.shape[1])
    row = order[rank]
    k_start, k_stop, q_stop = rules.k_offsets[row], rules.k_offsets[row + 1], rules.q_offsets[row + 1]
    keys, values = k[k_start:k_stop, head], v[k_start:k_stop, head]
    d_keys, d_values = d.k[k_start:k_stop, head], d.v[k_start:k_stop, head]
    clear(d_keys)
    clear(d_values)

    for start in range(rules.q_offsets[row], q_stop, TILE_QUERIES):
        stop = min(start + TILE_QUERIES, q_stop)
        count, lanes = stop - start, whole_vectors(stop - start)
        tile = describe_tile(rules, row, head, start, stop, spans, times)
        queries, d_queries, d_results = q[start:stop, head], d.q[start:stop, head], d_out[start:stop, head]
        queries_t, d_results_t = q_buffer[: q.shape[2], :lanes], d_out_buffer[: v.shape[2], :lanes]
        transpose(queries_t, queries, rules.scale * LOG2_E)
        transpose(d_results_t, d_results, 1.0)
        clear(d_queries)
        for lane in range(lanes):
            query = min(start + lane, stop - 1)
            log_totals[lane], d_mean[lane] = log_total[query, head], dot(d_out[query, head], out[query, head])

        for first in range(tile.begin, tile.end, TILE_KEYS):
            last = min(first + TILE_KEYS, tile.end)
            weights, d_scores = weight_buffer[: last - first, :lanes], d_score_buffer[: last - first, :lanes]
            fill_scores(weights, rules, tile, keys[first:last], first, queries_t)
            matmul(d_scores, values[first:last], d_results_t, False)
            # The scale is applied here, once for both q and k, unless a bias needs the gradient without it.
            biased = len(rules.position_bias) + len(rules.time_bias) > 0
            factor = 1.0 if biased else rules.scale
            if rules.silu_divisor:
                _through_silu(weights, d_scores, rules.silu_divisor, factor)
            else:
                _through_softmax(weights, d_scores, log_totals, d_mean, factor)
            if biased:
                _collect_bias(d.position_bias[row], d.time_bias[row], d_scores, count, rules, tile, first)
            matmul(d_values[first:last], weights[:, :count], d_results, True)
            matmul(d_keys[first:last], d_scores[:, :count], queries, True)
            matmul(d_queries, d_scores[:, :count].T, keys[first:last], True)


@subroutine
def _through_softmax(scores: Array, d_weights: Array, log_total: Array, d_mean: Array, factor: float) -> None:
    """In place: scores become weights, and the weights' gradient becomes `factor` times the scores'."""
    for lane in range(0, scores.shape[1], LANES):
        shift, mean = load(log_total, (lane,)), load(d_mean, (lane,))
        for j in range(len(scores)):
            weight = exp2(load(scores, (j, lane)) - shift)
            store(scores, (j, lane), weight)
            store(d_weights, (j, lane), weight * (load(d_weights, (j, lane)) - mean) * factor)


@subroutine
def _through_silu(scores: Array, d_weights: Array, divisor: float, factor: float) -> None:
    for lane in range(0, scores.shape[1], LANES):
        for j in range(len(scores)):
            gate = sigmoid(load(scores, (j, lane)))
            silu = load(scores, (j, lane)) * gate * (1 / LOG2_E)
            store(scores, (j, lane), silu * (1 / divisor))
            slope = gate + silu * (1.0 - gate)
            store(d_weights, (j, lane), load(d_weights, (j, lane)) * slope * (factor / divisor))


@subroutine
def _collect_bias(
    d_position: Array, d_time: Array, d_scores: Array, count: int, rules: Rules, tile: Tile, first: int
) -> None:
    """Add the first `count` lanes of d_scores to their buckets, then apply the scale."""
    buckets = scratch((TILE_QUERIES,), np.int32)
    for j in range(len(d_scores)):
        if len(d_position):
            for lane in range(0, count, LANES):
                store(buckets, (lane,), position_buckets(rules, tile, first + j, lane))
            _scatter_add(d_position[tile.head], buckets, d_scores[j, :count])
        if len(d_time):
            for lane in range(0, count, LANES):
                store(buckets, (lane,), time_buckets(rules, tile, first + j, lane))
            _scatter_add(d_time[tile.head], buckets, d_scores[j, :count])
        for lane in range(0, count, LANES):
            store(d_scores, (j, lane), load(d_scores, (j, lane)) * rules.scale)


@subroutine
def _scatter_add(table: Array, buckets: Array, amounts: Array) -> None:
    # Neighbours often share a bucket; summing each run in a register spares a chain of stores and loads.
    bucket, total = buckets[0], np.float32(0)
    for lane in range(len(amounts)):
        if buckets[lane] != bucket:
            table[bucket] += total
            bucket, total = buckets[lane], np.float32(0)
        total += amounts[lane]
    table[bucket] += total
