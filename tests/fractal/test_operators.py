"""What each operator means, against results written out by hand."""

from collections import namedtuple

import pytest
import torch

from jagrank.kernels import Jagged
from jagrank.kernels import fractal as fr

from .test_tensor import as_lists

ROWS = Jagged.from_lengths(torch.tensor([1.0, 2, 3, 4, 5, 6], dtype=torch.float64), [4, 0, 2])
ONE = torch.tensor(1.0, dtype=torch.float64)


@pytest.fixture(params=[fr.interpret, fr.compile])
def run(request):
    return request.param


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda xs: fr.map(lambda x: 2 * x, xs), [[2, 4, 6, 8], [], [10, 12]]),
        (lambda xs: fr.map(torch.sub, xs, fr.map(torch.neg, xs)), [[2, 4, 6, 8], [], [10, 12]]),
        (lambda xs: fr.scan(torch.add, xs, ONE), [[2, 4, 7, 11], [], [6, 12]]),
        (lambda xs: fr.fold(lambda s, x: 10 * s + x, xs, ONE), [11234, 1, 156]),
        (lambda xs: fr.reduce(torch.mul, xs, ONE), [24, 1, 30]),
        (lambda xs: fr.reduce("sum", xs), [10, 0, 11]),
        (lambda xs: fr.reduce("mean", xs), [2.5, 0, 5.5]),
        (lambda xs: fr.reduce("max", xs), [4, 0, 6]),
        (lambda xs: fr.softmax(fr.map(lambda x: 0 * x, xs)), [[0.25] * 4, [], [0.5] * 2]),
        (lambda xs: fr.filter(lambda x: x % 2 == 0, xs), [[2, 4], [], [6]]),
        (lambda xs: fr.slice(xs, -3, 3), [[2, 3], [], [5, 6]]),
        (lambda xs: fr.stride(xs, 3), [[1, 4], [], [5]]),
        (lambda xs: fr.window(xs, 3), [[[1, 2, 3], [2, 3, 4]], [], []]),
        (lambda xs: fr.flatten(fr.window(xs, 2)), [[1, 2, 2, 3, 3, 4], [], [5, 6]]),
        (lambda xs: fr.map(lambda x: fr.gather(xs, -1), xs), [[4] * 4, [], [6] * 2]),
        (
            lambda xs: fr.map(lambda p: p[0] - p[1], fr.flatten(fr.product(fr.slice(xs, -1), xs))),
            [[3, 2, 1, 0], [], [1, 0]],
        ),
    ],
)
def test_on_each_row(run, body, expected):
    assert as_lists(run(lambda rows: fr.map(body, rows))(ROWS)) == expected


def test_gather_follows_the_nesting_of_its_indices(run):
    indices = Jagged.from_lengths(torch.tensor([2, 0, 1]), [2, 1])
    assert as_lists(run(fr.gather)(ROWS, indices)) == [[[5, 6], [1, 2, 3, 4]], [[]]]


def test_a_list_of_tuples_comes_back_as_a_tuple_of_lists(run):
    Pair = namedtuple("Pair", "plus minus")
    pair = run(lambda xs, shift: fr.map(lambda x: Pair(x + shift, x - shift), xs))(ROWS.values[:2], ONE)
    assert (pair.plus.tolist(), pair.minus.tolist()) == ([2, 3], [0, 1])


def test_an_empty_result_keeps_its_type(run):
    result = run(lambda xs: fr.map(lambda x: x.repeat(2) > 0, xs))(torch.zeros(0, 3))
    assert (result.shape, result.dtype) == ((0, 6), torch.bool)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda xs: fr.zip(xs, fr.slice(xs, 1)), ValueError, "same length, not 4 and 3"),
        (lambda xs: fr.gather(xs, 0), IndexError, "index 0 is outside a list of 0"),
        (lambda xs: fr.gather(xs, ONE), TypeError, "gather needs an int"),
        (lambda xs: fr.slice(xs, 0.5), TypeError, "slice needs an int"),
        (lambda xs: fr.stride(xs, 0), ValueError, "step must be a Python int of at least 1"),
        (lambda xs: fr.filter(lambda x: x, xs), TypeError, "must return a boolean"),
        (lambda xs: fr.flatten(xs), TypeError, "expected a list, not a tensor with no axes"),
        (lambda xs: fr.map(lambda x: [x], xs), TypeError, "a tuple of them, not list"),
        (lambda xs: fr.reduce("min", xs), ValueError, "not 'min'"),
        (lambda xs: fr.reduce(torch.add, xs), TypeError, "needs an initial value"),
        (lambda xs: fr.softmax(fr.window(xs, 2)), TypeError, "list of floating-point tensors"),
    ],
)
def test_misuse_is_named(run, body, error, message):
    with pytest.raises(error, match=message):
        run(lambda rows: fr.map(body, rows))(ROWS)


def test_zipped_arguments_are_checked_before_they_are_used(run):
    def program(rows, others):
        sums = fr.map(lambda xs: fr.reduce("sum", xs), others)
        return sums, fr.map(fr.zip, rows, others)

    with pytest.raises(ValueError, match="same length, not 3 and 1"):
        run(program)(ROWS, Jagged(ROWS.values, [0, 6]))
    with pytest.raises(ValueError, match="same length, not 4 and 1"):
        run(program)(ROWS, Jagged(ROWS.values[:3], [0, 1, 2, 3]))


def test_arguments_are_tensors_or_nested(run):
    with pytest.raises(TypeError, match="not list"):
        run(fr.flatten)([[1.0]])


def test_operators_need_a_way_to_run():
    with pytest.raises(RuntimeError, match="only under"):
        fr.flatten(ROWS)
