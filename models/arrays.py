"""Named arrays, as a version's files hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


def require_kinds(arrays: Arrays, kinds: Mapping[str, tuple[type, int]]) -> None:
    """Check each array's type and number of axes. Compiled code would take whatever it is given."""
    for name, kind in kinds.items():
        if (arrays[name].dtype, arrays[name].ndim) != kind:
            raise ValueError(f"its array {name!r} has the wrong type or shape")


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The arrays that `prefixed` named, under their own names again."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def tuple_of(kind: Any, arrays: Arrays) -> Any:
    """A named tuple of copies, so that compiled code meets the same kinds of array as in training."""
    return kind(*(arrays[name].copy() for name in kind._fields))
