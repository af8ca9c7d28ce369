"""Operators over rows of different lengths, with no padding, for the CPU and the GPU.

In shapes, B is the number of rows and n the length of one; L is the sum of n, and S the sum of n * n.
"""

from .attention import jagged_attention
from .jagged import Jagged
from .matmul import (
    array_jagged_bmm_jagged_out,
    jagged_dense_bmm,
    jagged_jagged_bmm,
    jagged_jagged_bmm_jagged_out,
)
from .reshape import jagged_cat, jagged_last_k
from .segments import jagged_dense_add, jagged_dense_mul, segment_max, segment_mean, segment_sum
from .softmax import jagged2_softmax, jagged_softmax

__all__ = [
    "Jagged",
    "array_jagged_bmm_jagged_out",
    "jagged2_softmax",
    "jagged_attention",
    "jagged_cat",
    "jagged_dense_add",
    "jagged_dense_bmm",
    "jagged_dense_mul",
    "jagged_jagged_bmm",
    "jagged_jagged_bmm_jagged_out",
    "jagged_last_k",
    "jagged_softmax",
    "segment_max",
    "segment_mean",
    "segment_sum",
]
