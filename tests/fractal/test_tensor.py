import copy

import pytest
import torch

from jagrank.kernels import Jagged
from jagrank.kernels.fractal import FractalTensor


def as_lists(nested):
    return nested.tolist() if isinstance(nested, torch.Tensor) else [as_lists(row) for row in nested.unbind()]


def test_one_level_is_a_jagged():
    one = FractalTensor(torch.arange(3), [0, 1, 3])
    assert type(one) is Jagged
    assert isinstance(one, FractalTensor)


def test_rows_at_every_level():
    deep = FractalTensor.from_lengths(
        torch.arange(4),
        [1, 0, 1],
        [2, 3],
        [1, 0, 0, 2, 1],
    )
    assert as_lists(deep) == [[[[0], []]], [], [[[], [1, 2], [3]]]]
    assert deep.lengths.tolist() == [1, 0, 1]
    assert type(deep.values.values) is Jagged
    assert as_lists(copy.deepcopy(deep)) == as_lists(deep.to("cpu")) == as_lists(deep)


def test_rows_are_views():
    leaves = torch.zeros(3)
    FractalTensor.from_lengths(leaves, [1, 1], [1, 2]).unbind()[1].values.fill_(1)
    assert leaves.tolist() == [0, 1, 1]


def test_offsets_must_fit_the_level_below():
    with pytest.raises(ValueError, match="must end at len"):
        FractalTensor(Jagged(torch.zeros(3), [0, 1, 3]), [0, 3])
