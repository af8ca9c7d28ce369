"""What each operator means, in plain torch and one row at a time. Serves float64 and other devices."""

import torch
from torch import Tensor
from torch.nn import functional

from .attention_spec import MAX_TIME_GAP, AttentionSpec
from .jagged import Jagged


def _slices(x: Jagged) -> list[slice]:
    """Each row's slice. A last, empty one keeps shapes and gradients defined when there are no rows."""
    offsets = x.layout.host_offsets.tolist()
    return [*map(slice, offsets, offsets[1:]), slice(0, 0)]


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
