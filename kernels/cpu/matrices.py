"""Seeing each row's part of a tensor as a matrix, whichever of the three forms the tensor has."""

import math
from typing import NamedTuple

from numba.core import cgutils, types
from torch import Tensor

from ..jit.simd import Array, Code, advance, intrinsic, view
from .tasks import floats

BLOCKS, ROWS, DENSE = 1, 2, 3  # the number of axes in [S], [L, D] and [B, D, T]


class Matrices(NamedTuple):
    data: Array  # with leading axes added up to three, so that every form has one Numba type
    offsets: Array
    form: int


def matrices(tensor: Tensor, offsets: Array) -> Matrices:
    return Matrices(floats(tensor)[(None,) * (DENSE - tensor.ndim)], offsets, tensor.ndim)


def _place(x: Matrices, row: int) -> tuple[int, int, int, int]:
    """Where a row's matrix starts, its lines and columns, and its line stride. Distances are in bytes."""
    start, length = x.offsets[row], x.offsets[row + 1] - x.offsets[row]
    (_, lines, columns), (row_stride, line_stride, _) = x.data.shape, x.data.strides
    if x.form == BLOCKS:
        side = int(math.sqrt(length))
        return start * x.data.itemsize, side, side, side * x.data.itemsize
    if x.form == ROWS:
        return start * line_stride, length, columns, line_stride
    return row * row_stride, lines, columns, line_stride


@intrinsic
def matrix_of(_: Code, x: Code, row: Code) -> Code:
    """A view of a row's matrix. An intrinsic, because a subroutine cannot return a view."""

    def emit(context: Code, builder: Code, signature: Code, arguments: Code) -> Code:
        typed = types.UniTuple(types.intp, 4)(*signature.args)
        place = context.compile_internal(builder, _place, typed, arguments)
        start, lines, columns, line_stride = cgutils.unpack_tuple(builder, place)
        whole = context.make_array(x[0])(context, builder, builder.extract_value(arguments[0], 0))
        data, strides = advance(builder, whole.data, start), [line_stride, whole.itemsize]
        return view(context, builder, signature.return_type, data, [lines, columns], strides)

    return types.Array(types.float32, 2, "A")(x, types.intp), emit
