"""The operators that programs are written in. Each hands its work to the interpreter or to the tracer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, Protocol

from torch import Tensor

from .elements import Body, Element, List, check_integer


class Backend(Protocol):
    def map(self, body: Body, xs: List) -> List: ...
    def scan(self, step: Body, xs: List, initial: Element) -> tuple[List, Element]: ...
    def reduce(self, how: str, xs: List) -> Tensor: ...
    def softmax(self, xs: List) -> List: ...
    def filter(self, keep: Body, xs: List) -> List: ...
    def zip(self, lists: tuple[List, ...]) -> List: ...
    def slice(self, xs: List, start: int | Tensor | None, stop: int | Tensor | None) -> List: ...
    def stride(self, xs: List, step: int) -> List: ...
    def window(self, xs: List, size: int, step: int) -> List: ...
    def pick(self, xs: List, index: int | Tensor) -> Element: ...
    def flatten(self, xss: List) -> List: ...


_BACKEND: ContextVar[Backend] = ContextVar("fractal backend")


@contextmanager
def running_on(backend: Backend) -> Iterator[None]:
    token = _BACKEND.set(backend)
    try:
        yield
    finally:
        _BACKEND.reset(token)


def _backend() -> Backend:
    if (backend := _BACKEND.get(None)) is None:
        raise RuntimeError("fractal operators run only under fractal.compile or fractal.interpret")
    return backend


def map(body: Body, xs: List, *more: List) -> List:
    """[body(x) for x in xs]. With more lists, of the same length, `body` gets an element of each."""
    if more:
        return _backend().map(lambda members: body(*members), zip(xs, *more))
    return _backend().map(body, xs)


def scan(step: Body, xs: List, initial: Element) -> List:
    """The state after each `state = step(state, x)`. A state keeps its shapes and its lists' lengths."""
    return _backend().scan(step, xs, initial)[0]


def fold(step: Body, xs: List, initial: Element) -> Element:
    """The last state of `scan`, or `initial` for an empty list."""
    return _backend().scan(step, xs, initial)[1]


def reduce(combine: Literal["sum", "mean", "max"] | Body, xs: List, initial: Element = None) -> Element:
    """Combine a list's elements: by name, with zeros for an empty list, or by a function from `initial`."""
    if callable(combine):
        if initial is None:
            raise TypeError("reduce with a function needs an initial value, to give for an empty list")
        return fold(combine, xs, initial)
    if combine not in ("sum", "mean", "max"):
        raise ValueError(f"reduce takes a function, 'sum', 'mean' or 'max', not {combine!r}")
    if initial is not None:
        raise TypeError(f"reduce({combine!r}) takes no initial value")
    return _backend().reduce(combine, xs)


def softmax(xs: List) -> List:
    """The softmax along a list of tensors, for each of their entries."""
    return _backend().softmax(xs)


def filter(keep: Body, xs: List) -> List:
    """[x for x in xs if keep(x)]."""
    return _backend().filter(keep, xs)


def zip(xs: List, *more: List) -> List:
    """A list of tuples, from lists of the same length."""
    return _backend().zip((xs, *more))


def slice(xs: List, start: int | Tensor | None = None, stop: int | Tensor | None = None) -> List:
    """xs[start:stop], as in Python. A bound may be an integer leaf."""
    for bound in start, stop:
        if bound is not None:
            check_integer("slice", bound)
    return _backend().slice(xs, start, stop)


def stride(xs: List, step: int) -> List:
    """xs[::step]."""
    _check_positive("stride's step", step)
    return _backend().stride(xs, step)


def window(xs: List, size: int, step: int = 1) -> List:
    """Every whole run of `size` neighbours, starting `step` apart: a list of lists."""
    _check_positive("window's size", size)
    _check_positive("window's step", step)
    return _backend().window(xs, size, step)


def gather(xs: List, indices: int | Tensor | List) -> Element:
    """xs[i] for one integer, and [gather(xs, i) for i in indices] for a list. -1 is the last element."""
    if isinstance(indices, int | float) or (isinstance(indices, Tensor) and indices.ndim == 0):
        check_integer("gather", indices)
        return _backend().pick(xs, indices)  # pyright: ignore[reportArgumentType]
    return map(lambda index: gather(xs, index), indices)


def product(xs: List, ys: List) -> List:
    """[[(x, y) for y in ys] for x in xs]."""
    return map(lambda x: map(lambda y: (x, y), ys), xs)


def flatten(xss: List) -> List:
    """[x for xs in xss for x in xs]."""
    return _backend().flatten(xss)


def _check_positive(name: str, number: int) -> None:
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"{name} must be a Python int of at least 1, not {number!r}")
