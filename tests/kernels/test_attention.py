import random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention, silu

from jagrank.kernels import Jagged, jagged_attention
from jagrank.kernels.reference import time_bucket

from .compare import assert_matches_float64, random_rows


def inputs(q_lengths, k_lengths=None, heads=2, size=16, v_size=None):
    k_lengths = q_lengths if k_lengths is None else k_lengths
    q, k = random_rows(q_lengths, heads, size), random_rows(k_lengths, heads, size)
    return {"q": q, "k": k, "v": random_rows(k_lengths, heads, v_size or size)}


def times(count):
    """Unix times whose gaps run from ties to months."""
    return 1_700_000_000 + (2 ** (torch.rand(count) * 24 - 4)).long().cumsum(0)


def random_case(seed, longest):
    choose = random.Random(seed)
    lengths = [n for n in (0, 1, 2, 7, 8, 9, 16, 24, 25, 33, 65, 70, 140) if n <= longest]
    q_lengths = choose.choices(lengths, k=choose.randint(1, 3))
    k_lengths = choose.choice([q_lengths, choose.choices(lengths, k=len(q_lengths))])
    heads, size = choose.randint(1, 3), choose.choice([1, 3, 8, 25, 32, 50, 64])
    case = inputs(q_lengths, k_lengths, heads, size, choose.choice([size, size, 20]))
    options = [
        {"causal": True},
        {"key_limit": torch.randint(-2, max(k_lengths) + 3, (sum(q_lengths),))},
        {"window": choose.choice([1, 5, 40])},
        {"scale": 0.3},
        {"silu_divisor": 20.0},
        {"position_bias": torch.randn(heads, choose.choice([1, 9, 200]))},
        {
            "time_bias": torch.randn(heads, choose.choice([5, 64])),
            "q_times": times(sum(q_lengths)),
            "k_times": times(sum(k_lengths)),
        },
    ]
    for option in options:
        case |= option if choose.random() < 0.4 else {}
    return case


@pytest.mark.parametrize("seed", range(16))
def test_random_cases(backend, seed):
    # The interpreter is slow, and its float32 tiles are so small that 33 entries span several.
    repeats, longest = (1, 33) if backend.interpreted else (3, 140)
    for repeat in range(repeats):
        assert_matches_float64(jagged_attention, random_case(seed + 16 * repeat, longest), backend)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], indirect=True, ids=str)
@pytest.mark.parametrize("seed", range(100, 106))
def test_half_precision(backend, dtype, seed):
    assert_matches_float64(jagged_attention, random_case(seed, 70), backend, dtype)


@pytest.mark.parametrize("size", [25, 50, 100, 128, 256])
def test_head_sizes(backend, dtype, size):
    assert_matches_float64(
        jagged_attention,
        inputs([37, 5], heads=1 if backend.interpreted else 2, size=size) | {"causal": True},
        backend,
        dtype,
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [([], []), ([0, 0], [0, 0]), ([3, 0], [0, 4]), ([2, 0, 5], [0, 0, 0])])
def test_empty_rows(backend, lengths, causal):
    assert_matches_float64(jagged_attention, inputs(*lengths) | {"causal": causal}, backend)


def test_one_long_row_among_short_ones(backend):
    lengths = [1, 0, 100 if backend.interpreted else 3000, 2, 3]
    assert_matches_float64(jagged_attention, inputs(lengths, heads=1) | {"causal": True}, backend)


@pytest.mark.parametrize("causal", [False, True])
def test_scores_far_below_zero(backend, causal):
    case = inputs([9, 40] if backend.interpreted else [40, 150])
    case["q"].values[:, :, 0], case["k"].values[:, :, 0] = 40_000, -1
    assert_matches_float64(jagged_attention, case | {"causal": causal}, backend)


def test_strided_inputs(backend):
    rows = random_rows([20, 31], 3, 2, 48)

    def attend(x):
        parts = x.values[:, 0, :, :24], x.values[:, 1, :, ::2], x.values[:, 2, :1, 1:25].expand(-1, 2, -1)
        return jagged_attention(*map(x.with_values, parts), causal=True).values.transpose(1, 2)

    assert_matches_float64(attend, {"x": rows}, backend)


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"silu_divisor": 8.0}])
def test_nan_stays_in_its_row(backend, options):
    x = random_rows([5, 9, 30], 2, 25).to(backend.device)
    x.values[5:14] = torch.nan
    x.values.requires_grad_()
    out = jagged_attention(x, x, x, **options).values
    out.sum().backward()
    for result in out, x.values.grad:
        assert result.isnan().flatten(1).any(1).tolist() == [False] * 5 + [True] * 9 + [False] * 30


def test_addresses_past_32_bits(far_apart):
    x = Jagged(far_apart[:, None], [0, 3])
    packed = x.with_values(x.values.contiguous())
    torch.testing.assert_close(jagged_attention(x, x, x).values, jagged_attention(*[packed] * 3).values)


def in_float64(case):
    return {name: x.with_values(x.values.double()) for name, x in case.items()}


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, ["11111", "11111", "11111"]),
        ({"causal": True}, ["11100", "11110", "11111"]),
        ({"causal": True, "window": 2}, ["01100", "00110", "00011"]),
        ({"window": 2}, ["01110", "00111", "00011"]),
        ({"key_limit": torch.tensor([9, 0, 2])}, ["11111", "00000", "11000"]),
        ({"key_limit": torch.tensor([9, 1, 4]), "causal": True}, ["11100", "10000", "11110"]),
        ({"key_limit": torch.tensor([5, 1, 3]), "window": 2}, ["00011", "10000", "01100"]),
    ],
)
def test_the_reference_is_standard_attention(options, seen):
    case = in_float64(inputs([3], [5]))
    mask = torch.tensor([[flag == "1" for flag in line] for line in seen])
    expected = scaled_dot_product_attention(*(x.values.transpose(0, 1) for x in case.values()), mask)
    torch.testing.assert_close(jagged_attention(**case, **options).values, expected.transpose(0, 1))


def test_the_reference_is_hstu_attention():
    case = in_float64(inputs([3], heads=1))
    q, k, v = (x.values[:, 0] for x in case.values())
    position, time = torch.randn(1, 2).double(), torch.randn(1, 8).double()
    distances, gaps = torch.tensor([[[0, 1, 1], [1, 0, 1], [1, 1, 0]], [[0, 1, 5], [1, 0, 5], [5, 5, 0]]])
    bias = position[0, distances] + time[0, gaps]
    out = jagged_attention(
        **case,
        causal=True,
        scale=1,
        silu_divisor=50,
        position_bias=position,
        time_bias=time,
        q_times=torch.tensor([0, 1, 7]) + 1_700_000_000,
    )
    torch.testing.assert_close(out.values[:, 0], silu(q @ k.T + bias).tril() / 50 @ v)


def test_time_buckets_are_half_octaves():
    gaps = torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 12, -12, 2**31, 2**50])
    assert time_bucket(gaps).tolist() == [0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 7, 7, 62, 62]


def test_a_row_gives_the_same_bits_in_any_batch():
    x = random_rows([17, 200, 3], 2, 32)
    alone = Jagged.from_rows([x.unbind()[1]])
    assert torch.equal(jagged_attention(x, x, x).unbind()[1], jagged_attention(alone, alone, alone).values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": torch.zeros(5, 2, 16)}, "q must be a Jagged"),
        ({"q": random_rows([2, 3], 16)}, r"q.values must have the shape \[length, heads, head size\]"),
        ({"q": random_rows([5], 2, 16)}, "q and k must have the same number of rows, not 1 and 2"),
        ({"v": random_rows([3, 2], 2, 16)}, "k and v must have the same offsets"),
        ({"k": random_rows([2, 3], 2, 8)}, r"k.values must have the shape \[length, 2, 16\]"),
        ({"v": random_rows([2, 3], 2, 257)}, "v's head size must be from 1 to 256"),
        ({"v": Jagged(torch.zeros(5, 2, 16).half(), [0, 2, 5])}, "v is torch.float16"),
        ({"key_limit": torch.ones(4).long()}, r"key_limit must have the shape \[5\]"),
        ({"key_limit": torch.ones(5)}, "key_limit must be integers"),
        ({"window": 0}, "window must be at least 1"),
        ({"silu_divisor": 0}, "silu_divisor must be positive"),
        ({"position_bias": torch.zeros(3, 4)}, r"position_bias must have the shape \[2, buckets\]"),
        ({"time_bias": torch.zeros(2, 4)}, "time_bias and q_times must be given together"),
        ({"time_bias": torch.zeros(2, 4), "q_times": torch.ones(5)}, "q_times must be integers"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jagged_attention(**inputs([2, 3]) | change)
