"""The four jagged matrix products. One operator computes them all, and their gradients too.

It multiplies a matrix by a matrix for each row of n entries. The number of axes tells an operand's form:
[S] holds an n by n block for each row, [L, D] an n by D matrix, and [B, D, T] a D by T matrix.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import checks, reference
from .dispatch import define, has_kernel, kernel_module
from .jagged import Jagged, Layout, assemble


def jagged_dense_bmm(x: Jagged, y: Tensor) -> Jagged:
    """X Y for each row. x: [L, D]; y: [B, D, T]. Returns [L, T]."""
    checks.require_jagged("x", x, "L, D")
    checks.require_shape("y", y, len(x), x.values.shape[1], "T")
    checks.require_alike(x=x.values, y=y)
    if not has_kernel(y):
        return x.with_values(reference.dense_bmm(x, y))
    shape = x.values.shape[0], y.shape[2]
    return x.with_values(_matmul(x.values, y, x.offsets, None, x.layout.max_length, False, False, shape))


def jagged_jagged_bmm(x: Jagged, y: Jagged) -> Tensor:
    """X^T Y for each row. x: [L, D]; y: [L, T] with x's offsets. Returns [B, D, T]."""
    _check_pair(x, y)
    if not has_kernel(x.values):
        return reference.jagged_bmm(x, y)
    shape = len(x), x.values.shape[1], y.values.shape[1]
    return _matmul(x.values, y.values, x.offsets, None, x.layout.max_length, True, False, shape)


def jagged_jagged_bmm_jagged_out(x: Jagged, y: Jagged) -> Jagged:
    """X Y^T for each row. x, y: [L, D] with the same offsets. Returns [S]: each n by n block, flattened."""
    _check_pair(x, y)
    checks.require_shape("y.values", y.values, "L", x.values.shape[1])
    blocks, size = _block_layout(x)
    if not has_kernel(x.values):
        return assemble(reference.bmm_to_blocks(x, y), blocks)
    values = _matmul(x.values, y.values, x.offsets, blocks.offsets, x.layout.max_length, False, True, [size])
    return assemble(values, blocks)


def array_jagged_bmm_jagged_out(blocks: Jagged, y: Jagged) -> Jagged:
    """Each n by n block times its row of y. blocks: [S]; y: [L, D]. Returns [L, D]."""
    checks.require_jagged("blocks", blocks, "S")
    checks.require_jagged("y", y, "L, D")
    checks.require_alike(blocks=blocks.values, y=y.values)
    layout, size = _block_layout(y)
    if blocks.values.shape[0] != size or not checks.same_offsets(blocks.layout, layout):
        raise ValueError("blocks must have n * n entries for each row of y that has n")
    if not has_kernel(y.values):
        return y.with_values(reference.block_bmm(blocks, y))
    rows = y.offsets, layout.offsets, y.layout.max_length
    return y.with_values(_matmul(blocks.values, y.values, *rows, False, False, y.values.shape))


def _check_pair(x: Jagged, y: Jagged) -> None:
    checks.require_jagged("x", x, "L, D")
    checks.require_jagged("y", y, "L, T")
    checks.require_alike(x=x.values, y=y.values)
    checks.require_same_rows("x and y", x, y)


def _block_layout(x: Jagged) -> tuple[Layout, int]:
    """Where an n by n block for each row of x lies, and their total size."""
    blocks = x.layout.resized(torch.square, x.layout.max_length * x.layout.max_length)
    return blocks, int(blocks.host_offsets[-1]) if x.layout.squares is None else x.layout.squares


def _forward(a: Tensor, *arguments: Any) -> Tensor:
    return kernel_module("matmul", a).matmul(a, *arguments)


def _fake(a: Tensor, *arguments: Any) -> Tensor:
    shape: Sequence[int] = arguments[-1]
    return a.new_empty(shape)


_matmul = define(
    "matmul",
    "(Tensor a, Tensor b, Tensor offsets, Tensor? block_offsets, SymInt max_length, "
    "bool transpose_a, bool transpose_b, SymInt[] shape) -> Tensor",
    _forward,
    _fake,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:7]


def _gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    a, b, *offsets = ctx.saved_tensors
    max_length, a_t, b_t = ctx.options

    def product(like: Tensor, left: Tensor, left_t: bool, right: Tensor, right_t: bool) -> Tensor:
        return _matmul(left, right, *offsets, max_length, left_t, right_t, like.shape)

    d_a = d_b = None
    if ctx.needs_input_grad[0]:
        d_a = product(a, b, b_t, d_out, True) if a_t else product(a, d_out, False, b, not b_t)
    if ctx.needs_input_grad[1]:
        d_b = product(b, d_out, True, a, a_t) if b_t else product(b, a, not a_t, d_out, False)
    return d_a, d_b, *[None] * 6


torch.library.register_autograd("jagrank::matmul", _gradients, setup_context=_save)
