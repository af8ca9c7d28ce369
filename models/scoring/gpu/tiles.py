# pyright: reportGeneralTypeIssues=false, reportArgumentType=false
"""What the kernels share: reading the packet, and tiles of matrices."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

_EPSILON = tl.constexpr(1e-5)  # torch's, in LayerNorm


def matrix(tensor: Tensor) -> tuple[Tensor, Any, Any]:
    """[lines, columns] as (pointer, stride, columns). The number of lines would compile a kernel again."""
    return tensor, tl.constexpr(tensor.stride(0)), tl.constexpr(tensor.shape[1])


@triton.jit
def section_of(packet: tl.tensor, section: tl.tensor) -> Any:
    """A pointer to a section of the packet, and the section's length."""
    return packet + tl.load(packet + 2 * section), tl.load(packet + 2 * section + 1)


@triton.jit
def field(table: tl.tuple, column: tl.constexpr, entries: tl.tensor) -> tl.tensor:
    """A column of a section, with zeros past its end."""
    return tl.load(table[0] + column * table[1] + entries, entries < table[1], other=0)


@triton.jit
def read(x: tl.tuple, lines: tl.tensor, live: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """x[lines, columns], with zeros in lines that are not live and past the last column."""
    mask = live[:, None] & (columns < x[2])[None, :]
    return tl.load(x[0] + lines[:, None] * x[1] + columns[None, :], mask, other=0.0)


@triton.jit
def write(x: tl.tuple, lines: tl.tensor, live: tl.tensor, columns: tl.tensor, tile: tl.tensor) -> None:
    mask = live[:, None] & (columns < x[2])[None, :]
    tl.store(x[0] + lines[:, None] * x[1] + columns[None, :], tile.to(x[0].dtype.element_ty), mask)


@triton.jit
def across(vector: tl.tensor, size: tl.constexpr, columns: tl.tensor) -> tl.tensor:
    """vector[columns], as one line."""
    return tl.load(vector + columns, columns < size, other=0.0)[None, :]


@triton.jit
def moments(x: tl.tuple, lines: tl.tensor, live: tl.tensor, BLOCK: tl.constexpr) -> Any:
    """Each line's mean, and one over its deviation, as columns."""
    total, squares = tl.zeros(lines.shape, tl.float32), tl.zeros(lines.shape, tl.float32)
    for first in range(0, x[2], BLOCK):
        total += tl.sum(read(x, lines, live, first + tl.arange(0, BLOCK)), 1)
    mean = (total / x[2])[:, None]
    for first in range(0, x[2], BLOCK):
        columns = first + tl.arange(0, BLOCK)
        centred = tl.where((columns < x[2])[None, :], read(x, lines, live, columns) - mean, 0.0)
        squares += tl.sum(centred * centred, 1)
    return mean, tl.rsqrt(squares / x[2] + _EPSILON)[:, None]
