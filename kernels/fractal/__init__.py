"""Programs over nested lists, run as batched jagged kernels. After FractalTensor (Liu et al., SOSP 2024)."""

from .interpreter import interpret
from .operators import (
    filter,
    flatten,
    fold,
    gather,
    map,
    product,
    reduce,
    scan,
    slice,
    softmax,
    stride,
    window,
    zip,
)
from .tensor import FractalTensor

__all__ = [
    "FractalTensor",
    "filter",
    "flatten",
    "fold",
    "gather",
    "interpret",
    "map",
    "product",
    "reduce",
    "scan",
    "slice",
    "softmax",
    "stride",
    "window",
    "zip",
]
