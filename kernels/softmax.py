"""The two jagged softmaxes. One operator computes both: down the rows of [L, D], or along blocks in [S]."""

from typing import Any

import torch
from torch import Tensor

from . import checks, reference
from .dispatch import as_matrix, define, has_kernel, kernel_module
from .jagged import Jagged


def jagged_softmax(x: Jagged) -> Jagged:
    """Softmax over each row's entries, for every column apart. x and the result: [L, ...]."""
    checks.require_jagged("x", x)
    checks.require_alike(x=x.values)
    if not has_kernel(x.values):
        return x.with_values(reference.softmax(x))
    return x.with_values(_softmax(as_matrix(x.values), x.offsets, x.layout.max_length).view(x.values.shape))


def jagged2_softmax(blocks: Jagged) -> Jagged:
    """Softmax along each line of each n by n block. blocks and the result: [S], n * n entries to a row."""
    checks.require_jagged("blocks", blocks, "S")
    checks.require_alike(blocks=blocks.values)
    checks.require_square_rows("blocks", blocks)
    if not has_kernel(blocks.values):
        return blocks.with_values(reference.block_softmax(blocks))
    return blocks.with_values(_softmax(blocks.values, blocks.offsets, blocks.layout.max_length))


def _forward(x: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    return kernel_module("softmax", x).forward(x, offsets, max_length)


def _backward(d_out: Tensor, out: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    return kernel_module("softmax", out).backward(d_out, out, offsets, max_length)


def _fake(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


_ROWS = "Tensor offsets, SymInt max_length"
_softmax = define("softmax", f"(Tensor x, {_ROWS}) -> Tensor", _forward, _fake)
_softmax_backward = define(
    "softmax_backward", f"(Tensor d_out, Tensor out, {_ROWS}) -> Tensor", _backward, _fake
)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, int], output: Tensor) -> None:
    _, offsets, ctx.max_length = inputs
    ctx.save_for_backward(output, offsets)


def _gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None]:
    return _softmax_backward(d_out, *ctx.saved_tensors, ctx.max_length), None, None


torch.library.register_autograd("jagrank::softmax", _gradients, setup_context=_save)
