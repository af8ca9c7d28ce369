"""What each operator means, in plain torch and one row at a time. Serves float64 and other devices."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .attention_spec import MAX_TIME_GAP, AttentionSpec
from .jagged import Jagged


def _slices(x: Jagged) -> list[slice]:
    """Each row's slice. A last, empty one keeps shapes and gradients defined when there are no rows."""
    offsets = x.layout.host_offsets.tolist()
    return [*map(slice, offsets, offsets[1:]), slice(0, 0)]


def _rows(x: Jagged) -> list[Tensor]:
    return [x.values[row] for row in _slices(x)]


def _blocks(x: Jagged) -> list[Tensor]:
    return [row.view(math.isqrt(len(row)), math.isqrt(len(row))) for row in _rows(x)]


def dense_bmm(x: Jagged, y: Tensor) -> Tensor:
    return torch.cat([row @ matrix for row, matrix in zip(_rows(x), [*y, y.sum(0)], strict=True)])


def jagged_bmm(x: Jagged, y: Jagged) -> Tensor:
    return torch.stack([a.T @ b for a, b in zip(_rows(x), _rows(y), strict=True)])[:-1]


def bmm_to_blocks(x: Jagged, y: Jagged) -> Tensor:
    return torch.cat([(a @ b.T).flatten() for a, b in zip(_rows(x), _rows(y), strict=True)])


def block_bmm(blocks: Jagged, y: Jagged) -> Tensor:
    return torch.cat([block @ row for block, row in zip(_blocks(blocks), _rows(y), strict=True)])


def softmax(x: Jagged) -> Tensor:
    return torch.cat([row.softmax(0) for row in _rows(x)])


def block_softmax(blocks: Jagged) -> Tensor:
    return torch.cat([block.softmax(1).flatten() for block in _blocks(blocks)])


def reduce(x: Jagged, reduction: str) -> Tensor:
    of_row = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[reduction]
    return torch.stack([of_row(row, 0) if len(row) else row.sum(0) for row in _rows(x)])[:-1]


def time_bucket(gap: Tensor) -> Tensor:
    """Half octaves of |gap|, read off the exponent and the first mantissa bit of its float32."""
    gap = gap.abs().clamp(0, MAX_TIME_GAP)
    half_octaves = (gap.float().view(torch.int32).long() >> 22) - 254
    return torch.maximum(half_octaves, gap.clamp(max=1))


def attention(q: Jagged, k: Jagged, v: Jagged, spec: AttentionSpec) -> Tensor:
    rows = zip(_slices(q), _slices(k), strict=True)
    return torch.cat([_attend(q.values[i], k.values[j], v.values[j], i, j, spec) for i, j in rows])


def _attend(q: Tensor, k: Tensor, v: Tensor, queries: slice, keys: slice, spec: AttentionSpec) -> Tensor:
    key = torch.arange(len(k), device=q.device)
    position = torch.arange(len(k) - len(q), len(k), device=q.device)[:, None]
    end = position + 1 if spec.causal else torch.full_like(position, len(k))
    if spec.key_limit is not None:
        end = torch.minimum(end, spec.key_limit[queries, None].clamp(min=0))
        position = end - 1
    distance = (position - key).abs()
    visible = (key < end) & (distance < spec.window)

    scores = torch.einsum("ihd,jhd->hij", q, k) * spec.scale
    if spec.position_bias is not None:
        scores = scores + _look_up(spec.position_bias, distance)
    if spec.time_bias is not None and spec.q_times is not None and spec.k_times is not None:
        scores = scores + _look_up(
            spec.time_bias, time_bucket(spec.q_times[queries, None] - spec.k_times[keys])
        )
    if spec.silu_divisor:
        weights = functional.silu(scores) / spec.silu_divisor
    else:
        weights = scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1)
    return torch.einsum("hij,jhd->ihd", (weights * visible).to(v.dtype), v)


def _look_up(table: Tensor, buckets: Tensor) -> Tensor:
    return table[:, buckets.clamp(max=table.shape[1] - 1)]
