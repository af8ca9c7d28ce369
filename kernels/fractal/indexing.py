"""The integer arithmetic behind views. It runs on the host, on one entry for each list or element."""

import numpy as np
from numpy import ndarray


def clamp(bound: ndarray, length: ndarray) -> ndarray:
    """A slice's bound, as Python reads it."""
    return np.where(bound < 0, np.maximum(bound + length, 0), np.minimum(bound, length))


def distance(start: ndarray, stop: ndarray) -> ndarray:
    return np.maximum(stop - start, 0)


def count_windows(length: ndarray, size: ndarray, step: ndarray) -> ndarray:
    return np.maximum((length - size) // step + 1, 0)


def within(index: ndarray, length: ndarray) -> ndarray:
    if (outside := (index < -length) | (index >= length)).any():
        first = outside.argmax()
        raise IndexError(f"gather's index {index[first]} is outside a list of {length[first]}")
    return np.where(index < 0, index + length, index)


def same_length(first: ndarray, second: ndarray) -> None:
    _require_equal("zip needs lists of the same length, not {} and {}", first, second)


def keeps_length(before: ndarray, after: ndarray) -> None:
    _require_equal("a list in a scan's state must keep its length, but {} became {}", before, after)


def _require_equal(message: str, first: ndarray, second: ndarray) -> None:
    if (differs := first != second).any():
        raise ValueError(message.format(first[differs][0], second[differs][0]))
