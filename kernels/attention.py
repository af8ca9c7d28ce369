"""Flash attention over jagged rows: argument checks, dispatch and autograd."""

import math
from typing import Any

import torch
from torch import Tensor

from . import checks, reference
from .attention_spec import MAX_HEAD_SIZE, NO_WINDOW, SCHEMA, AttentionSpec
from .dispatch import define, has_kernel, kernel_module
from .jagged import Jagged


def jagged_attention(
    q: Jagged,
    k: Jagged,
    v: Jagged,
    *,
    causal: bool = False,
    key_limit: Tensor | Jagged | None = None,
    window: int | None = None,
    scale: float | None = None,
    silu_divisor: float | None = None,
    position_bias: Tensor | None = None,
    time_bias: Tensor | None = None,
    q_times: Tensor | Jagged | None = None,
    k_times: Tensor | Jagged | None = None,
) -> Jagged:
    """softmax(scale * q k^T + bias) v within each row, without storing the matrix of scores.

    q: [Lq, H, D]; k: [Lk, H, D]; v: [Lk, H, Dv] with k's offsets. Returns [Lq, H, Dv] with q's offsets.
    A query's *position* among the keys comes from aligning the ends of the two rows, or, with `key_limit`,
    is that of the last key it may see. A query that sees no key gives zeros.

    causal: see no key past the aligned position.
    key_limit: [Lq] integers; see only so many of the row's first keys.
    window: see only keys fewer than this many positions away.
    scale: 1 / sqrt(D) by default.
    silu_divisor: weigh by silu(score) / silu_divisor, as HSTU does, in place of softmax.
    position_bias: [H, P]; adds entry min(distance in positions, P - 1).
    time_bias: [H, T]; adds entry min(bucket of |q_time - k_time|, T - 1). Buckets are half octaves:
        they start at 0, 1, 2, 3, 4, 6, 8, 12, 16, ... and end at 2**31.
    q_times, k_times: [Lq] and [Lk] integers, for `time_bias`. k_times defaults to q_times.
    """
    _check_inputs(q, k, v)
    if window is not None and window < 1:
        raise ValueError(f"window must be at least 1, not {window}")
    if silu_divisor is not None and not silu_divisor > 0:
        raise ValueError(f"silu_divisor must be positive, not {silu_divisor}")
    if (time_bias is None) != (q_times is None) or (q_times is None and k_times is not None):
        raise ValueError("time_bias and q_times must be given together")
    if k_times is None and q_times is not None:
        checks.require_same_rows("without k_times, q and k", q, k)
        k_times = q_times
    spec = AttentionSpec(
        q.offsets,
        k.offsets,
        None if key_limit is None else checks.int64_per_entry("key_limit", key_limit, q),
        _bias_table("position_bias", position_bias, q.values),
        _bias_table("time_bias", time_bias, q.values),
        None if q_times is None else checks.int64_per_entry("q_times", q_times, q),
        None if k_times is None else checks.int64_per_entry("k_times", k_times, k),
        q.layout.max_length,
        k.layout.max_length,
        causal,
        min(window or NO_WINDOW, NO_WINDOW),
        1 / math.sqrt(q.values.shape[2]) if scale is None else float(scale),
        float(silu_divisor or 0),
    )
    if not has_kernel(q.values):
        return q.with_values(reference.attention(q, k, v, spec))
    return q.with_values(_attention(q.values, k.values, v.values, *spec)[0])


def _check_inputs(q: Jagged, k: Jagged, v: Jagged) -> None:
    for name, argument in ("q", q), ("k", k), ("v", v):
        checks.require_jagged(name, argument, "length, heads, head size")
        if not 1 <= (size := argument.values.shape[2]) <= MAX_HEAD_SIZE:
            raise ValueError(f"{name}'s head size must be from 1 to {MAX_HEAD_SIZE}, not {size}")
    checks.require_alike(q=q.values, k=k.values, v=v.values)
    checks.require_shape("k.values", k.values, "length", *q.values.shape[1:])
    checks.require_shape("v.values", v.values, "length", q.values.shape[1], "head size")
    checks.require_same_row_count("q and k", q, k)
    checks.require_same_rows("k and v", k, v)


def _bias_table(name: str, table: Tensor | None, q: Tensor) -> Tensor | None:
    if table is None:
        return None
    checks.require_shape(name, table, q.shape[1], "buckets")
    checks.require_same_device(name, table, q)
    if table.shape[1] == 0:
        raise ValueError(f"{name} must have at least one bucket")
    return table.to(torch.promote_types(q.dtype, torch.float32)).contiguous()


def _forward(q: Tensor, k: Tensor, v: Tensor, *spec: Any) -> tuple[Tensor, Tensor]:
    return kernel_module("attention", q).forward(q, k, v, AttentionSpec(*spec))


def _fake_forward(q: Tensor, k: Tensor, v: Tensor, *spec: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty((*q.shape[:2], v.shape[2])), q.new_empty(q.shape[:2], dtype=torch.float32)


def _backward(
    d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_total: Tensor, *spec: Any
) -> Any:
    return kernel_module("attention_backward", q).backward(
        d_out, q, k, v, out, log_total, AttentionSpec(*spec)
    )


def _fake_backward(
    d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, _: Tensor, __: Tensor, *fields: Any
) -> Any:
    spec = AttentionSpec(*fields)
    shapes = [(0, 0) if table is None else table.shape for table in (spec.position_bias, spec.time_bias)]
    return *(x.new_empty(x.shape) for x in (q, k, v)), *(q.new_empty(s, dtype=torch.float32) for s in shapes)


_attention = define(
    "attention", f"(Tensor q, Tensor k, Tensor v, {SCHEMA}) -> (Tensor, Tensor)", _forward, _fake_forward
)
_attention_backward = define(
    "attention_backward",
    f"(Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor log_total, {SCHEMA})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
_TENSOR_INPUTS = 3 + AttentionSpec._fields.index("max_queries")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:_TENSOR_INPUTS])
    ctx.options = inputs[_TENSOR_INPUTS:]
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, d_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    out, log_total, q, k, v, *tensors = ctx.saved_tensors
    spec = AttentionSpec(*tensors, *ctx.options)
    d_q, d_k, d_v, d_position, d_time = _attention_backward(d_out, q, k, v, out, log_total, *spec)
    d_spec = {"position_bias": d_position, "time_bias": d_time}
    fields = zip(spec._fields, spec, strict=True)
    return d_q, d_k, d_v, *(None if given is None else d_spec.get(name) for name, given in fields)


torch.library.register_autograd("jagrank::attention", _gradients, setup_context=_save)
