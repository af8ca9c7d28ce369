"""What a program means: plain loops over Python lists, one leaf at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from .elements import (
    Body,
    Element,
    List,
    check_argument,
    check_floats,
    check_truth,
    each,
    not_a_list,
    not_an_element,
)
from .operators import running_on
from .tensor import FractalTensor, Nested


def interpret(program: Body) -> Callable[..., Any]:
    """`program` run by plain loops. It is slow, and bodies see real tensors, so a debugger works in them."""

    @wraps(program)
    def run(*arguments: Nested) -> Any:
        for argument in arguments:
            check_argument(argument)
        with running_on(Interpreter()):
            result = program(*map(_unpack, arguments))
        return each(lambda part: _pack(part.items, part.blank) if isinstance(part, Items) else part, result)

    return run


@dataclass(frozen=True)
class Items:
    items: list[Element]
    blank: Element  # an element of zeros and empty lists: even an empty list has a type


class Interpreter:
    def __init__(self) -> None:
        self._on_blanks = False

    def map(self, body: Body, xs: List) -> Items:
        xs = _as_list(xs)
        results = [body(x) for x in xs.items]
        return Items(results, _blank(results[0] if results else self._try_on_blank(body, xs.blank)))

    def _try_on_blank(self, body: Body, blank: Element) -> Element:
        """Run a body only to learn what type it returns. Lengths and indices mean nothing meanwhile."""
        before, self._on_blanks = self._on_blanks, True
        try:
            return body(blank)
        finally:
            self._on_blanks = before

    def scan(self, step: Body, xs: List, initial: Element) -> tuple[Items, Element]:
        states = [initial]
        for x in _as_list(xs).items:
            states.append(step(states[-1], x))
        return Items(states[1:], _blank(initial)), states[-1]

    def reduce(self, how: str, xs: List) -> Tensor:
        xs = _as_list(xs)
        zeros = check_floats("reduce", xs.blank)
        combine = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[how]
        return combine(torch.stack(xs.items or [zeros]), 0)

    def softmax(self, xs: List) -> Items:
        xs = _as_list(xs)
        check_floats("softmax", xs.blank)
        return Items(list(torch.stack(xs.items).softmax(0)), xs.blank) if xs.items else xs

    def filter(self, keep: Body, xs: List) -> Items:
        xs = _as_list(xs)
        return Items([x for x in xs.items if check_truth(keep(x))], xs.blank)

    def zip(self, lists: tuple[List, ...]) -> Items:
        columns = [_as_list(xs) for xs in lists]
        first, *others = (len(column.items) for column in columns)
        for other in others:
            if other != first and not self._on_blanks:
                raise ValueError(f"zip needs lists of the same length, not {first} and {other}")
        rows = zip(*(column.items for column in columns), strict=False)
        return Items(list(rows), tuple(column.blank for column in columns))

    def slice(self, xs: List, start: int | Tensor | None, stop: int | Tensor | None) -> Items:
        xs = _as_list(xs)
        return Items(xs.items[start:stop], xs.blank)

    def stride(self, xs: List, step: int) -> Items:
        xs = _as_list(xs)
        return Items(xs.items[::step], xs.blank)

    def window(self, xs: List, size: int, step: int) -> Items:
        xs = _as_list(xs)
        starts = range(0, len(xs.items) - size + 1, step)
        return Items([self.slice(xs, start, start + size) for start in starts], _blank(xs))

    def pick(self, xs: List, index: int | Tensor) -> Element:
        xs = _as_list(xs)
        if self._on_blanks:
            return xs.blank
        if not -len(xs.items) <= index < len(xs.items):
            raise IndexError(f"gather's index {int(index)} is outside a list of {len(xs.items)}")
        return xs.items[index]

    def flatten(self, xss: List) -> Items:
        xss = _as_list(xss)
        return Items([x for xs in xss.items for x in _as_list(xs).items], _as_list(xss.blank).blank)


def _as_list(xs: List) -> Items:
    if isinstance(xs, Tensor) and xs.ndim:
        return Items(list(xs.unbind()), xs.new_zeros(xs.shape[1:]))
    if not isinstance(xs, Items):
        raise not_a_list(xs)
    return xs


def _blank(element: Element) -> Element:
    if isinstance(element, tuple):
        return each(_blank, element)
    if isinstance(element, Items):
        return Items([], element.blank)
    if not isinstance(element, Tensor):
        raise not_an_element(element)
    return torch.zeros_like(element)


def _unpack(nested: Nested) -> Element:
    if isinstance(nested, Tensor):
        return _as_list(nested) if nested.ndim else nested
    entries, offsets = _unpack(nested.values), nested.layout.host_offsets.tolist()
    rows = [Items(entries.items[offsets[b] : offsets[b + 1]], entries.blank) for b in range(len(nested))]
    return Items(rows, _blank(entries))


def _pack(items: list[Element], blank: Element) -> Any:
    """A list of tuples becomes a tuple of lists."""
    if isinstance(blank, tuple):
        return each(lambda member, *column: _pack(list(column), member), blank, *items)
    if isinstance(blank, Tensor):
        return torch.stack(items) if items else blank.new_zeros((0, *blank.shape))
    entries = _pack([entry for row in items for entry in row.items], blank.blank)
    return each(lambda part: FractalTensor.from_lengths(part, [len(row.items) for row in items]), entries)
