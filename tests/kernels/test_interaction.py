import random

import pytest
import torch

from jagrank import kernels
from jagrank.kernels import Jagged

from .compare import assert_matches_float64, map_values, random_rows, values_of
from .operators import NAMES, case, random_blocks

every_operator = pytest.mark.parametrize("name", NAMES)
softmaxes = pytest.mark.parametrize("name", ["jagged_softmax", "jagged2_softmax"])


@every_operator
def test_random_cases(backend, name):
    choose = random.Random(name)
    for _ in range(3 if backend.interpreted else 25):
        lengths = choose.choices([0, 1, 2, 7, 8, 9, 16, 25, 33, 65, 97], k=choose.randint(1, 4))
        widths = choose.choices([1, 3, 8, 25, 32, 50, 64, 70], k=2)
        assert_matches_float64(*case(name, lengths, *widths), backend)


@every_operator
def test_every_dtype(backend, dtype, name):
    assert_matches_float64(*case(name, [19, 0, 40], 25, 32), backend, dtype)


@every_operator
@pytest.mark.parametrize("lengths", [[], [0, 0], [0, 3, 0]], ids=str)
def test_empty_rows(backend, name, lengths):
    assert_matches_float64(*case(name, lengths), backend)


@every_operator
@pytest.mark.parametrize("widths", [(0, 3), (3, 0), (1, 1), (300, 2), (2, 300)], ids=str)
def test_extreme_widths(backend, name, widths):
    assert_matches_float64(*case(name, [5, 2], *widths), backend)


@every_operator
def test_one_long_row_among_short_ones(backend, name):
    lengths = [1, 0, 140, 3] if backend.interpreted else [1, 0, 1100, *[2, 0, 3] * 200]
    assert_matches_float64(*case(name, lengths, 24, 9), backend)


@every_operator
@pytest.mark.parametrize(
    "restride",
    [
        lambda x: torch.cat([x, x, x], -1).narrow(-1, x.shape[-1], x.shape[-1]),
        lambda x: torch.stack([x, x], -1)[..., 1],
        lambda x: x[:1].expand_as(x),
    ],
    ids=["sliced", "interleaved", "expanded"],
)
def test_strided_inputs(backend, name, restride):
    operator, arguments = case(name, [9, 20], 10, 17)

    def strided(**arguments):
        out = values_of(operator(**{key: map_values(restride, x) for key, x in arguments.items()}))
        return out.transpose(0, -1)  # so the gradient is strided too

    assert_matches_float64(strided, arguments, backend)


@every_operator
def test_nan_stays_in_its_row(backend, name):
    operator, arguments = case(name, [5, 9, 30], 25, 9)
    arguments = {key: x.to(backend.device) for key, x in arguments.items()}
    for x in arguments.values():
        x.unbind()[1].view(-1)[3] = torch.nan
        values_of(x).requires_grad_()
    out = operator(**arguments)
    values_of(out).square().sum().backward()
    for result in out, *(map_values(lambda leaf: leaf.grad, x) for x in arguments.values()):
        assert [row.isnan().any().item() for row in result.unbind()] == [False, True, False]


@softmaxes
@pytest.mark.parametrize("width", [1, 20])
def test_scores_far_below_zero(backend, name, width):
    operator, arguments = case(name, [3, 41], width)
    assert_matches_float64(
        operator, {key: map_values(lambda x: x - 1e4, x) for key, x in arguments.items()}, backend
    )


@softmaxes
@pytest.mark.parametrize("width", [1, 64])
def test_masked_scores_get_no_weight(backend, name, width):
    operator, arguments = case(name, [140], width)
    (x,) = arguments.values()
    hidden = torch.arange(len(x.values)) % 140 < 133
    x.values[hidden] = -torch.inf
    assert not operator(x.to(backend.device)).values[hidden].any()
    assert_matches_float64(operator, arguments, backend)


@pytest.mark.parametrize("name", ["jagged_softmax", "segment_sum", "segment_mean", "segment_max"])
@pytest.mark.parametrize("shape", [(), (2, 3)], ids=str)
def test_entries_of_any_shape(backend, name, shape):
    assert_matches_float64(getattr(kernels, name), {"x": random_rows([4, 0, 21], *shape)}, backend)


@pytest.mark.parametrize("offsets", [[0, 3], [0, 2, 3]], ids=str)
def test_addresses_past_32_bits(far_apart, offsets):
    def results(x):
        return kernels.jagged_jagged_bmm(x, x), kernels.jagged_softmax(x).values, kernels.segment_sum(x)

    torch.testing.assert_close(
        results(Jagged(far_apart, offsets)), results(Jagged(far_apart.contiguous(), offsets))
    )


def test_tied_maxima_share_the_gradient(backend):
    values = torch.tensor([-2.0, -5.0, -2.0, -torch.inf], device=backend.device, requires_grad=True)
    out = kernels.segment_max(Jagged(values, [0, 3, 3, 4]))
    out.sum().backward()
    assert (out.tolist(), values.grad.tolist()) == ([-2, 0, -torch.inf], [0.5, 0, 0.5, 1])


def test_half_precision_sums_in_float32(backend):
    x = Jagged(torch.full((3000, 1), 64.0, dtype=torch.float16, device=backend.device), [0, 3000])
    assert kernels.segment_mean(x).item() == 64


def test_the_references_agree_with_padded_torch():
    lengths = [3, 1, 4]
    x, y = (map_values(torch.Tensor.double, random_rows(lengths, 5)) for _ in range(2))
    dense, vectors = torch.randn(3, 5, 2).double(), torch.randn(3, 5).double()
    x_pad, y_pad = (torch.nn.utils.rnn.pad_sequence(z.unbind(), batch_first=True) for z in (x, y))
    live = torch.arange(4) < torch.tensor(lengths)[:, None]
    pairs, hidden = live[:, :, None] & live[:, None], x_pad.masked_fill(~live[..., None], -torch.inf)
    blocks, scores = kernels.jagged_jagged_bmm_jagged_out(x, y), x_pad @ y_pad.mT
    assert blocks.offsets.tolist() == [0, 9, 10, 26]
    for ours, expected in [
        (kernels.jagged_dense_bmm(x, dense), (x_pad @ dense)[live]),
        (kernels.jagged_jagged_bmm(x, y), x_pad.mT @ y_pad),
        (blocks, scores[pairs]),
        (kernels.array_jagged_bmm_jagged_out(blocks, y), (scores @ y_pad)[live]),
        (kernels.jagged_softmax(x), hidden.softmax(1)[live]),
        (kernels.jagged2_softmax(blocks), scores.masked_fill(~pairs, -torch.inf).softmax(2)[pairs]),
        (kernels.segment_sum(x), x_pad.sum(1)),
        (kernels.segment_mean(x), x_pad.sum(1) / live.sum(1, keepdim=True)),
        (kernels.segment_max(x), hidden.amax(1)),
        (kernels.jagged_dense_add(x, vectors), (x_pad + vectors[:, None])[live]),
        (kernels.jagged_dense_mul(x, vectors), (x_pad * vectors[:, None])[live]),
        (kernels.jagged_dense_add(x, y_pad), x.values + y.values),
        (kernels.jagged_dense_mul(x, y_pad), x.values * y.values),
    ]:
        torch.testing.assert_close(values_of(ours), expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("jagged_dense_bmm", {"x": torch.zeros(5, 16)}, "x must be a Jagged"),
        ("jagged_dense_bmm", {"y": torch.zeros(3, 16, 4)}, r"y must have the shape \[2, 16, T\]"),
        ("jagged_dense_bmm", {"y": torch.zeros(2, 16, 4).half()}, "y is torch.float16"),
        ("jagged_jagged_bmm", {"y": random_rows([3, 2], 16)}, "x and y must have the same offsets"),
        ("jagged_jagged_bmm_jagged_out", {"y": random_rows([2, 3], 8)}, r"y.values must .* \[L, 16\]"),
        (
            "array_jagged_bmm_jagged_out",
            {"blocks": random_blocks([3, 2])},
            r"blocks must have n \* n entries",
        ),
        ("jagged2_softmax", {"blocks": random_rows([4, 8])}, "row 1 has 8 entries"),
        ("jagged2_softmax", {"blocks": random_rows([4], 2)}, r"blocks.values must have the shape \[S\]"),
        ("segment_sum", {"x": Jagged(torch.arange(3), [0, 3])}, "x must be floating point"),
        ("jagged_dense_add", {"y": torch.zeros(3, 16)}, r"y must have the shape \[2, 16\]"),
        ("jagged_dense_mul", {"y": torch.zeros(2, 2, 16)}, r"the shape \[2, at least 3, ...\]"),
    ],
)
def test_bad_arguments_are_named(name, change, message):
    operator, arguments = case(name, [2, 3])
    with pytest.raises((TypeError, ValueError), match=message):
        operator(**arguments | change)
