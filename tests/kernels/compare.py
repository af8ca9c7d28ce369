"""Checking an operator's kernels against its reference in float64."""

from unittest import mock

import torch

from jagrank.kernels import Jagged, dispatch


def random_rows(lengths, *shape):
    return Jagged.from_lengths(torch.randn(sum(lengths), *shape), lengths)


def values_of(x):
    return x.values if isinstance(x, Jagged) else x


def map_values(function, x):
    return x.with_values(function(x.values)) if isinstance(x, Jagged) else function(x)


def run(operator, arguments, dtype, device, rounding=None):
    """The output and each argument's gradient, in float64. Arguments pass through `rounding` first."""
    leaves = {}

    def convert(name, x):
        if isinstance(x, Jagged):
            return x.to(device).with_values(convert(name, x.values))
        if not isinstance(x, torch.Tensor):
            return x
        if not x.is_floating_point():
            return x.to(device)
        leaves[name] = x.to(rounding or dtype).to(device, dtype).detach().requires_grad_()
        return leaves[name]

    out = values_of(operator(**{name: convert(name, x) for name, x in arguments.items()}))
    assert out.dtype == dtype
    d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    gradients = torch.autograd.grad(out, list(leaves.values()), d_out, materialize_grads=True)
    return {
        name: x.detach().cpu().double()
        for name, x in zip(["output", *leaves], [out, *gradients], strict=True)
    }


def assert_matches_float64(operator, arguments, backend, dtype=torch.float32):
    """A kernel may err three times as much as plain torch in the same type, plus a few roundings."""
    exact = run(operator, arguments, torch.float64, "cpu", rounding=dtype)
    with mock.patch.object(dispatch, "backend_for", return_value="reference"):
        plain = run(operator, arguments, dtype, "cpu")
    ours = run(operator, arguments, dtype, backend.device)
    roundings = 32 if dtype == torch.float32 else 2
    for name, want in exact.items():
        assert ours[name].shape == want.shape
        if want.numel():
            # A bias table's gradient adds a rounded term for every query, even where the terms cancel.
            floor = len(exact["output"]) ** 0.5 if name.endswith("_bias") else 1
            slack = roundings * torch.finfo(dtype).eps * max(want.abs().max(), floor)
            assert (ours[name] - want).abs().max() <= 3 * (plain[name] - want).abs().max() + slack, name
