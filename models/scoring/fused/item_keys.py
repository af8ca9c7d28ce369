"""Items' vectors, projected to attention keys for a transformer of one layer.

The most popular items are projected once. A batch projects its others, such as rare or newly stored ones.
"""

import numpy as np
import torch
from torch import Tensor

HOT_BYTES = 32 << 20
_COLD = -1


class ItemKeys:
    def __init__(self, projection: np.ndarray, vectors: Tensor, by_count: np.ndarray) -> None:
        """projection: [W, W]. vectors: the item table. by_count: its rows, popular first."""
        self._projection = torch.from_numpy(projection).T.contiguous()
        room = HOT_BYTES // vectors[0].nbytes
        rows = np.arange(len(vectors)) if len(vectors) <= room else np.sort(by_count[:room])
        self.hot = self._projected(vectors, rows)
        self._places = np.full(len(vectors) + 1, _COLD, np.int32)  # the last is of every item stored later
        self._places[rows] = np.arange(len(rows))

    def of(
        self, identities: np.ndarray, vectors: Tensor, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For events with these table identities, whose items' vectors are `vectors[indices]`.

        Returns the keys that are not hot, and each event's place: in `hot`, or ~place among those others.
        """
        places = self._places.take(identities, mode="clip")
        if not len(cold := np.flatnonzero(places == _COLD)):
            return self.hot[:0], places
        places[cold] = ~np.arange(len(cold))
        return self._projected(vectors, indices[cold]), places

    def _projected(self, vectors: Tensor, rows: np.ndarray) -> np.ndarray:
        return (torch.from_numpy(vectors.numpy().take(rows, 0)) @ self._projection).numpy()
