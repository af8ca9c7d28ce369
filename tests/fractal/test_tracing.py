"""When a program is traced, what it captures, and what it refuses."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from jagrank.kernels import fractal as fr

from .compare import nested


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor, self.traces = nn.Parameter(torch.tensor(2.0)), 0
        self.program = fr.compile(self.scale)

    def scale(self, xs):
        self.traces += 1
        return fr.map(lambda x: x * self.factor.abs() * torch.tensor(1.0), xs)


def test_one_trace_serves_all_lengths():
    module = Scaled()
    for length in 1, 0, 5:
        assert module.program(torch.ones(length)).tolist() == [2] * length
    assert module.traces == 1
    module.program(torch.ones(1, 2))
    assert module.traces == 2


def test_weights_are_read_at_each_call_and_copies_read_their_own():
    module = Scaled()
    module.program(torch.ones(1))
    twin = copy.deepcopy(module)
    module.load_state_dict({"factor": torch.tensor(-3.0)})
    assert (module.program(torch.ones(1)).item(), twin.program(torch.ones(1)).item()) == (3, 2)


def test_a_program_traced_while_serving_can_be_trained():
    module = Scaled()
    with torch.inference_mode():
        module.program(torch.ones(1))
    module.program(torch.ones(3)).sum().backward()
    assert module.factor.grad == 3


def for_each(body):
    return lambda xs: fr.map(body, xs)


def write_through_a_view(x):
    y = x + 1
    y[0] = 0
    return y


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, gradient: gradient)


def leak(xs):
    seen = []
    fr.map(lambda x: seen.append(x) or x, xs)
    return seen[0] + 1


def accumulate_outside(xs):
    total = fr.reduce("sum", xs)
    return fr.map(total.add_, xs)


ZEROS = torch.zeros(3, dtype=torch.float64)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (for_each(lambda x: x if x[0] > 0 else -x), "as by `if`"),
        (for_each(lambda x: x * x[0].item()), "item"),
        (for_each(lambda x: torch.tensor(x.tolist())), "tolist"),
        (for_each(lambda x: x[x > 0]), "shape of index's result depends on its data"),
        (for_each(torch.nonzero), "shape of nonzero's result"),
        (for_each(lambda x: x + torch.rand(3)), "rand draws random numbers"),
        (for_each(functional.dropout), "draws random numbers"),
        (for_each(lambda x: x.mul_(2)), "mul_ writes into a tensor"),
        (for_each(write_through_a_view), "writes into a tensor"),
        (accumulate_outside, "add_ writes into a tensor"),
        (for_each(torch.no_grad()(torch.sin)), "no_grad"),
        (for_each(Rounded.apply), "autograd.Function"),
        (for_each(torch.histc), "no rule for histc"),
        (leak, "left the body"),
        (lambda xs: sum(xs), "a Python loop"),
        (lambda xs: ZEROS / len(xs), "len"),
        (torch.tanh, "tanh was given a list"),
        (
            lambda xs: fr.fold(lambda s, x: torch.cat([s, x]), xs, ZEROS),
            r"float64\[3\] on cpu became float64\[6\]",
        ),
        (
            lambda xs: fr.fold(lambda s, x: fr.reduce("sum", fr.filter(lambda y: y @ s > 0, xs)), xs, ZEROS),
            "filter cannot depend on that scan's state",
        ),
    ],
)
def test_what_cannot_compile_is_named(body, message):
    with pytest.raises(fr.CompileError, match=message):
        fr.compile(for_each(body))(nested([2, 1]))


def test_a_list_in_a_state_must_keep_its_length():
    program = fr.compile(for_each(lambda xs: fr.fold(lambda rest, _: fr.slice(rest, 1), xs, xs)))
    with pytest.raises(ValueError, match="must keep its length, but 2 became 1"):
        program(nested([2, 1]))
