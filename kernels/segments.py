"""Between a row's entries and one value for the row: reductions, and arithmetic with a dense tensor."""

from typing import Any

import torch
from torch import Tensor

from . import checks, reference
from .dispatch import as_matrix, define, has_kernel, kernel_module
from .jagged import Jagged


def segment_sum(x: Jagged) -> Tensor:
    """x: [L, ...]. Returns each row's sum, [B, ...]."""
    return _reduce_rows(x, "sum")


def segment_mean(x: Jagged) -> Tensor:
    """x: [L, ...]. Returns each row's mean, [B, ...]; zeros for an empty row."""
    return _reduce_rows(x, "mean")


def segment_max(x: Jagged) -> Tensor:
    """x: [L, ...]. Returns each row's maximum, [B, ...]; zeros for an empty row. Ties share the gradient."""
    return _reduce_rows(x, "max")


def jagged_dense_add(x: Jagged, y: Tensor) -> Jagged:
    """x + y. x: [L, ...]; y: [B, ...] with a value for each row, or [B, N, ...] with one for each entry."""
    other = _per_entry(x, y)
    return x.with_values(x.values + other)


def jagged_dense_mul(x: Jagged, y: Tensor) -> Jagged:
    """x * y, with the shapes of `jagged_dense_add`."""
    other = _per_entry(x, y)
    return x.with_values(x.values * other)


def _reduce_rows(x: Jagged, reduction: str) -> Tensor:
    checks.require_jagged("x", x)
    checks.require_alike(x=x.values)
    if not has_kernel(x.values):
        return reference.reduce(x, reduction)
    return _reduce(as_matrix(x.values), x.offsets, reduction).view(len(x), *x.values.shape[1:])


def _per_entry(x: Jagged, y: Tensor) -> Tensor:
    checks.require_jagged("x", x)
    shape = x.values.shape[1:]
    padded = isinstance(y, Tensor) and y.ndim > x.values.ndim
    checks.require_shape("y", y, len(x), *["N"] * padded, *shape)
    checks.require_alike(x=x.values, y=y)
    if padded:
        return Jagged.from_padded(y, x).values
    spread = _spread if has_kernel(y) else _repeat_rows
    return spread(as_matrix(y), x.offsets, x.values.shape[0]).view(x.values.shape)


def _run_reduce(x: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    return kernel_module("segments", x).reduce(x, offsets, reduction)


def _fake_reduce(x: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    return x.new_empty((offsets.shape[0] - 1, x.shape[1]))


def _repeat_rows(y: Tensor, offsets: Tensor, total: int) -> Tensor:
    return y.index_select(0, torch.repeat_interleave(offsets.diff(), output_size=total))


def _fake_spread(y: Tensor, offsets: Tensor, total: int) -> Tensor:
    return y.new_empty((total, y.shape[1]))


_reduce = define("reduce", "(Tensor x, Tensor offsets, str reduction) -> Tensor", _run_reduce, _fake_reduce)
# An operator only for its gradient's sake: torch's own would add with atomics, in half precision.
_spread = define("spread", "(Tensor y, Tensor offsets, SymInt total) -> Tensor", _repeat_rows, _fake_spread)


def _save_reduce(ctx: Any, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
    x, offsets, ctx.reduction = inputs
    ctx.total = x.shape[0]
    ctx.save_for_backward(offsets, *((x, output) if ctx.reduction == "max" else ()))


def _reduce_gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None]:
    offsets, *saved = ctx.saved_tensors
    if ctx.reduction == "max":
        x, out = saved
        winners = x == _spread(out, offsets, ctx.total)
        share = d_out / _reduce(winners.float(), offsets, "sum")
        return _spread(share.to(x.dtype), offsets, ctx.total) * winners, None, None
    if ctx.reduction == "mean":
        d_out = (d_out / offsets.diff().clamp(min=1).float()[:, None]).to(d_out.dtype)
    return _spread(d_out, offsets, ctx.total), None, None


def _save_spread(ctx: Any, inputs: tuple[Tensor, Tensor, int], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _spread_gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None]:
    return _reduce(d_out, *ctx.saved_tensors, "sum"), None, None


torch.library.register_autograd("jagrank::reduce", _reduce_gradients, setup_context=_save_reduce)
torch.library.register_autograd("jagrank::spread", _spread_gradients, setup_context=_save_spread)
