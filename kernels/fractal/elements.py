"""What a list may hold: a tensor, a list, or a tuple of these. Rules that both ways to run share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .tensor import FractalTensor

Element: TypeAlias = Any
List: TypeAlias = Any  # opaque to programs; a tensor also serves, as the list along its first axis
Body: TypeAlias = Callable[..., Element]


def each(function: Callable[..., Any], first: Element, *others: Element) -> Any:
    """Apply `function` to the corresponding members of equally nested tuples."""
    if not isinstance(first, tuple):
        return function(first, *others)
    if any(not isinstance(other, tuple) or len(other) != len(first) for other in others):
        raise TypeError(f"expected a tuple of {len(first)}, as in the first element or the initial state")
    members = [each(function, *group) for group in zip(first, *others, strict=True)]
    return getattr(type(first), "_make", tuple)(members)


def check_argument(argument: object) -> None:
    if not isinstance(argument, Tensor | FractalTensor):
        raise TypeError(
            f"a program takes tensors, Jagged and FractalTensors, not {type(argument).__name__}; "
            "capture settings from the enclosing scope"
        )


def not_an_element(value: object) -> TypeError:
    return TypeError(f"expected a tensor, a fractal list or a tuple of them, not {type(value).__name__}")


def not_a_list(value: object) -> TypeError:
    found = "a tensor with no axes" if isinstance(value, Tensor) else type(value).__name__
    return TypeError(f"expected a list, not {found}; pass a Jagged or a FractalTensor as an argument")


def check_integer(operator: str, value: object) -> None:
    integer = isinstance(value, Tensor) and not (value.is_floating_point() or value.dtype == torch.bool)
    if not isinstance(value, int) and not (integer and value.ndim == 0):  # pyright: ignore
        raise TypeError(f"{operator} needs an int, or an integer tensor with no axes")


def check_truth(value: object) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype != torch.bool or value.ndim:
        raise TypeError("filter's predicate must return a boolean tensor with no axes")
    return value


def check_floats(operator: str, value: object) -> Tensor:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        raise TypeError(f"{operator} needs a list of floating-point tensors")
    return value
