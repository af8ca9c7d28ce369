"""Arrays that only grow, so that a view of one stays true without a lock."""

import numpy as np

from ..strings import Strings


class Growing:
    """It starts as a given array, which is copied only once something is added. One thread may add."""

    def __init__(self, start: np.ndarray) -> None:
        self._room = self.view = start

    def __len__(self) -> int:
        return len(self.view)

    def add(self, more: np.ndarray) -> np.ndarray:
        """Returns a read-only view of all."""
        size, stop = len(self.view), len(self.view) + len(more)
        if stop > len(self._room):
            self._room = np.empty((2 * stop, *self.view.shape[1:]), self.view.dtype)
            self._room[:size] = self.view
        if len(more):
            self._room[size:stop] = more
            self.view = self._room[:stop]
            self.view.flags.writeable = False
        return self.view


class GrowingStrings:
    def __init__(self, start: Strings) -> None:
        self._data, self._starts = Growing(start.data), Growing(start.starts)

    def add(self, more: Strings) -> Strings:
        starts = self._starts.add(more.starts[1:] + len(self._data))
        return Strings(self._data.add(more.data), starts)


def frozen(array: np.ndarray) -> np.ndarray:
    """Read-only, as a mapped array is, so that the same compiled code serves."""
    array.flags.writeable = False
    return array
