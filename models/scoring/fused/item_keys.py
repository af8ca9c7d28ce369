"""Items' vectors, projected to attention keys for a transformer of one layer.

The most popular items are projected once. A batch projects its others, such as rare or newly stored ones.
"""

import numpy as np
import torch
from torch import Tensor

from ....kernels.jit import cached_jit

HOT_BYTES = 32 << 20
_COLD = -1


class ItemKeys:
    def __init__(self, projection: np.ndarray, vectors: Tensor, by_count: np.ndarray) -> None:
        """projection: [W, W]. vectors: the item table. by_count: its rows, popular first."""
        self._projection = torch.from_numpy(projection).T.contiguous()
        rows = np.sort(by_count[: HOT_BYTES // vectors[0].nbytes])
        self.hot = self._projected(vectors, rows)
        self._places = np.full(len(vectors) + 1, _COLD, np.int32)  # the last is of every item stored later
        self._places[rows] = np.arange(len(rows))

    def cold_keys(
        self, places: np.ndarray, identities: np.ndarray, vectors: Tensor, indices: np.ndarray
    ) -> np.ndarray:
        """The keys that are not hot, for events whose items have these identities and `vectors[indices]`.

        Fills in each event's place: in `hot`, or ~place among the cold keys.
        """
        cold = _find_places(places, self._places, identities, indices)
        return self._projected(vectors, cold) if len(cold) else self.hot[:0]

    def _projected(self, vectors: Tensor, rows: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(vectors.numpy().take(rows, 0)) @ self._projection).numpy()


@cached_jit
def _find_places(
    places: np.ndarray, by_identity: np.ndarray, identities: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Returns the indices of the events whose keys are cold."""
    for event in range(len(places)):  # with no branch, so that the cache misses overlap
        places[event] = by_identity[min(identities[event], len(by_identity) - 1)]
    cold, count = np.empty(len(places), np.int64), 0
    for event in range(len(places)):
        if places[event] == _COLD:
            places[event], cold[count] = ~count, indices[event]
            count += 1
    return cold[:count]
