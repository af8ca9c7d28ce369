"""Jagged flash attention on the CPU: the forward pass."""

import math

import numpy as np
import torch
from torch import Tensor

from ..attention_spec import MAX_HEAD_SIZE, AttentionSpec
from ..jit import Kernel, subroutine
from ..jit.simd import LANES, Array, load, scratch, splat, store
from ..jit.tiles import (
    HIDDEN,
    LOG2_E,
    PANEL,
    TILE_KEYS,
    advance_softmax,
    clear,
    matmul,
    scale_rows,
    sigmoid,
    transpose,
    whole_vectors,
)
from .attention_scores import Rules, describe_tile, fill_scores, rules_of
from .tasks import chunk_count, find_chunk, floats

TILE_QUERIES = PANEL
TASK_QUERIES = 4 * TILE_QUERIES


def forward(q: Tensor, k: Tensor, v: Tensor, spec: AttentionSpec) -> tuple[Tensor, Tensor]:
    """The output [Lq, H, Dv], and log2 of each softmax's denominator [Lq, H]."""
    queries, heads, _ = q.shape
    out = q.new_empty((queries, heads, v.shape[2]), dtype=torch.float32)
    log_total = q.new_empty((queries, heads), dtype=torch.float32)
    rules = rules_of(spec)
    tasks = chunk_count(rules.q_offsets, TASK_QUERIES) * heads
    _attend(tasks, floats(q), floats(k), floats(v), rules, out.numpy(), log_total.numpy())
    return out.to(q.dtype), log_total


@Kernel
def _attend(task: int, q: Array, k: Array, v: Array, rules: Rules, out: Array, log_total: Array) -> None:
    q_buffer = scratch((MAX_HEAD_SIZE, TILE_QUERIES), np.float32)
    score_buffer = scratch((TILE_KEYS, TILE_QUERIES), np.float32)
    spans, times = scratch((3, TILE_QUERIES), np.int32), scratch((TILE_QUERIES,), np.int64)
    peak, total = scratch((TILE_QUERIES,), np.float32), scratch((TILE_QUERIES,), np.float32)
    factors = scratch((TILE_QUERIES,), np.float32)

    chunk, head = divmod(task, q.shape[1])
    row, chunk_start, chunk_stop = find_chunk(rules.q_offsets, TASK_QUERIES, chunk)
    q_start, k_start = rules.q_offsets[row], rules.k_offsets[row]
    keys, values = k[k_start:, head], v[k_start:, head]
    for start in range(q_start + chunk_start, q_start + chunk_stop, TILE_QUERIES):
        stop = min(start + TILE_QUERIES, q_start + chunk_stop)
        tile = describe_tile(rules, row, head, start, stop, spans, times)
        queries = q_buffer[: q.shape[2], : whole_vectors(stop - start)]
        transpose(queries, q[start:stop, head], rules.scale * LOG2_E)
        result = out[start:stop, head]
        for lane in range(0, TILE_QUERIES, LANES):
            store(peak, (lane,), splat(HIDDEN / 2))
            store(total, (lane,), splat(0))
        if tile.begin >= tile.end:
            clear(result)

        for first in range(tile.begin, tile.end, TILE_KEYS):
            last = min(first + TILE_KEYS, tile.end)
            scores = score_buffer[: last - first, : queries.shape[1]]
            fill_scores(scores, rules, tile, keys[first:last], first, queries)
            if rules.silu_divisor:
                _apply_silu(scores, rules.silu_divisor)
            else:
                advance_softmax(scores, peak, total, factors)
                if first > tile.begin:
                    scale_rows(result, factors)
            matmul(result, scores[:, : stop - start].T, values[first:last], first > tile.begin)

        for lane in range(stop - start):
            unscaled = total[lane] == 0
            factors[lane] = 1 if unscaled else 1 / total[lane]
            log_total[start + lane, head] = 0 if unscaled else peak[lane] + math.log2(total[lane])
        scale_rows(result, factors)


@subroutine
def _apply_silu(scores: Array, divisor: float) -> None:
    count, lanes = scores.shape
    unit = splat(1 / (LOG2_E * divisor))
    for j in range(count):
        for lane in range(0, lanes, LANES):
            score = load(scores, (j, lane))
            store(scores, (j, lane), score * sigmoid(score) * unit)
