"""What the user file and the item file say, as of training."""

from typing import Any

from ....kernels.jit import subroutine
from ..counters.layout import Fixed, Layout
from ..counters.state import State
from .visit import Visit


def names(layout: Layout) -> list[str]:
    return [f"user's {name}" for name in layout.user_features] + [f"item's {x}" for x in layout.item_features]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    user = fixed.user_features[_row_of(fixed.user_keys, visit.user)]
    for candidate in range(len(out)):
        item = fixed.item_features[visit.rows[candidate]]  # UNKNOWN is the last row
        for at in range(len(user)):
            out[candidate, at] = user[at]
        for at in range(len(item)):
            out[candidate, len(user) + at] = item[at]


@subroutine
def _row_of(keys: Any, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low if low < len(keys) and keys[low] == key else len(keys)
