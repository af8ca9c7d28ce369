"""Every interaction operator with random arguments, for the tests that they all must pass."""

import torch

from jagrank import kernels

from .compare import random_rows


def random_blocks(lengths):
    return random_rows([n * n for n in lengths])


# For row lengths n, and widths d and t.
_ARGUMENTS = {
    "jagged_dense_bmm": lambda n, d, t: {"x": random_rows(n, d), "y": torch.randn(len(n), d, t)},
    "jagged_jagged_bmm": lambda n, d, t: {"x": random_rows(n, d), "y": random_rows(n, t)},
    "jagged_jagged_bmm_jagged_out": lambda n, d, t: {"x": random_rows(n, d), "y": random_rows(n, d)},
    "array_jagged_bmm_jagged_out": lambda n, d, t: {"blocks": random_blocks(n), "y": random_rows(n, d)},
    "jagged_softmax": lambda n, d, t: {"x": random_rows(n, d)},
    "jagged2_softmax": lambda n, d, t: {"blocks": random_blocks(n)},
    "segment_sum": lambda n, d, t: {"x": random_rows(n, d)},
    "segment_mean": lambda n, d, t: {"x": random_rows(n, d)},
    "segment_max": lambda n, d, t: {"x": random_rows(n, d)},
    "jagged_dense_add": lambda n, d, t: {"x": random_rows(n, d), "y": torch.randn(len(n), d)},
    "jagged_dense_mul": lambda n, d, t: {"x": random_rows(n, d), "y": torch.randn(len(n), d)},
}
NAMES = list(_ARGUMENTS)


def case(name, lengths, width=16, other_width=16):
    """The operator, and its arguments by name."""
    return getattr(kernels, name), _ARGUMENTS[name](lengths, width, other_width)
