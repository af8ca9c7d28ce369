"""One request, as every group of signals sees it."""

from typing import Any, NamedTuple

import numpy as np

from .....kernels.jit import inlined, subroutine
from ..recent import Entries


class Visit(NamedTuple):
    now: float  # a clock, in traffic time
    moment: float  # in Unix seconds
    user: int  # their key
    codes: np.ndarray  # [context columns]
    shows: Entries  # the user's, newest first, with their labels
    history: Entries  # the labelled rows but for the dislikes, newest first
    keys: np.ndarray  # [C], the candidates'
    rows: np.ndarray  # [C], in the catalogue, or UNKNOWN
    scratch: np.ndarray  # [tags, 4] zeros, which a group may use if it leaves them so
    search: int  # the key of their query, or 0
    features: np.ndarray  # as the visitor's


@inlined
def put(line: Any, at: int, value: float) -> int:
    """Write a signal, and return where the next one goes."""
    line[at] = value
    return at + 1


@inlined
def share(out: Any, count: int) -> None:
    """Give every candidate the first one's first `count` signals."""
    for candidate in range(1, len(out)):
        for at in range(count):
            out[candidate, at] = out[0, at]


@subroutine
def place_of(keys: Any, key: int) -> int:
    """Among rising keys, or else their number."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low if low < len(keys) and keys[low] == key else len(keys)
