import pytest
import torch

from jagrank.kernels import Jagged, jagged_cat, jagged_jagged_bmm_jagged_out, jagged_last_k

from .compare import random_rows

pytestmark = pytest.mark.gpu
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
any_lengths = pytest.mark.parametrize("lengths", [[], [0, 0], [3, 0, 7, 1]], ids=str)


def leaf(lengths):
    x = random_rows(lengths, 2, 3).to(DEVICE)
    x.values.requires_grad_()
    return x


def assert_rows(result, rows, *sources):
    """`result` has these rows, a layout that says so, and their gradient."""
    lengths = [len(row) for row in rows]
    assert result.lengths.tolist() == result.layout.host_offsets.diff().tolist() == lengths
    assert result.layout.max_length == max(lengths, default=0)
    assert all(map(torch.equal, result.unbind(), rows))
    if rows and sources:
        leaves, weights = [x.values for x in sources], torch.randn_like(result.values)
        ours, plain = (torch.autograd.grad(x, leaves, weights) for x in (result.values, torch.cat(rows)))
        torch.testing.assert_close(ours, plain)


@any_lengths
def test_cat_joins_each_row(lengths):
    x, y = leaf(lengths), leaf(lengths[::-1])
    rows = [torch.cat([a, b, a]) for a, b in zip(x.unbind(), y.unbind(), strict=True)]
    assert_rows(jagged_cat([x, y, x]), rows, x, y)


@any_lengths
@pytest.mark.parametrize("k", [0, 2, 3, 2**70])
def test_last_k_keeps_the_end_of_each_row(lengths, k):
    x = leaf(lengths)
    assert_rows(jagged_last_k(x, k), [row[max(len(row) - k, 0) :] for row in x.unbind()], x)


def test_integer_rows_can_be_joined_and_trimmed():
    ids = Jagged(torch.arange(5, device=DEVICE), [0, 2, 5])
    assert jagged_last_k(jagged_cat([ids, ids]), 5).to_padded(fill=-1).tolist() == [
        [0, 1, 0, 1, -1],
        [3, 4, 2, 3, 4],
    ]


def test_trimmed_rows_make_blocks_of_their_new_size():
    x = jagged_last_k(random_rows([5, 2], 4).to(DEVICE), 3)
    blocks = jagged_jagged_bmm_jagged_out(x, x)
    torch.testing.assert_close(blocks.unbind(), [(row @ row.T).flatten() for row in x.unbind()])


@any_lengths
def test_padded_round_trip(lengths):
    x = leaf(lengths)
    padded = x.to_padded(8, fill=torch.nan)
    assert padded.shape == (len(lengths), 8, 2, 3)
    assert all(row[n:].isnan().all() for row, n in zip(padded, lengths, strict=True))
    assert_rows(Jagged.from_padded(padded, lengths), x.unbind(), x)


def test_nested_round_trip():
    x = leaf([3, 0, 7])
    nested = x.to_nested()
    assert all(map(torch.equal, nested.unbind(), x.unbind()))
    assert_rows(Jagged.from_nested(nested), x.unbind(), x)


def test_a_nested_tensor_with_holes_is_packed():
    padded = torch.randn(2, 5, 3, device=DEVICE)
    starts, lengths = torch.tensor([[1, 0], [2, 4]], device=DEVICE)
    nested = torch.nested.narrow(padded, 1, starts, lengths, layout=torch.jagged)
    assert_rows(Jagged.from_nested(nested), [padded[0, 1:3], padded[1, :4]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jagged_cat([]), "at least one Jagged"),
        (lambda x: jagged_cat([x, random_rows([5], 4)]), r"parts\[1\] must have the same number of rows"),
        (
            lambda x: jagged_cat([x, random_rows([1, 1], 3)]),
            r"parts\[1\].values must have the shape \[L, 4\]",
        ),
        (lambda x: jagged_cat([x, x.with_values(x.values.half())]), r"parts\[1\] is torch.float16"),
        (lambda x: jagged_last_k(x, -1), "k must not be negative"),
        (lambda x: x.to_padded(2), "the longest row has 3 entries"),
        (lambda x: Jagged.from_padded(torch.zeros(2, 2), [1, 3]), r"shape \[2, at least 3, ...\]"),
        (lambda x: Jagged.from_padded(torch.zeros(2, 2), [1, -1]), "must not decrease"),
        (lambda x: Jagged.from_nested(x.values), "takes a torch.nested tensor"),
        (lambda x: Jagged.from_nested(x.to_nested().transpose(1, 2)), "ragged axis must be the second"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(random_rows([2, 3], 4))
