import pytest
import torch

from jagrank.kernels import Jagged


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 5], "must start at 0, not 1"),
        ([0, 4, 2, 5], "row 1 runs from 4 to 2"),
        ([0, 2, 6], r"must end at len\(values\), 5, not 6"),
        ([0, 2**63 - 1, -2, 5], "must not decrease"),
        ([], r"shape \[rows \+ 1\]"),
        ([[0, 5]], r"shape \[rows \+ 1\]"),
        (torch.tensor([0.0, 5.0]), "must be integers"),
    ],
)
def test_bad_offsets_are_named(offsets, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Jagged(torch.zeros(5, 2), offsets)


def test_rows_round_trip():
    rows = [torch.randn(length, 3) for length in (2, 0, 4)]
    x = Jagged.from_rows(rows)
    assert (len(x), x.offsets.tolist(), x.lengths.tolist()) == (3, [0, 2, 2, 6], [2, 0, 4])
    assert all(map(torch.equal, x.unbind(), rows))


def test_checked_offsets_cannot_change_behind_its_back():
    offsets = torch.tensor([0, 2, 5])
    x = Jagged(torch.zeros(5), offsets)
    offsets[2] = 500
    assert x.offsets.tolist() == [0, 2, 5]


def test_new_values_must_fit_the_rows():
    with pytest.raises(ValueError, match="must have 5 entries"):
        Jagged(torch.zeros(5), [0, 5]).with_values(torch.zeros(4))
