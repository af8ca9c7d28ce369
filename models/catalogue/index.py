"""An approximate index of a large catalogue, in faiss: items in clusters, of which a query reads a few."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..errors import InputError

_SAMPLES_A_CLUSTER, _ROUNDS, _CHUNK = 40, 8, 65_536
_FEW, _CODE_VALUES = 20, 16
_RECALL = 0.995


def _faiss() -> Any:
    try:
        import faiss
    except ImportError as error:
        raise InputError(
            '--retrieval index needs the extra `index`: pip install ".[index]" in a checkout'
        ) from error
    return faiss


class Index:
    """A row's score is its vector's product with the query, plus its prior. Rows are kept in 4-bit codes."""

    def __init__(self, clusters: Any) -> None:
        self._clusters = clusters

    def __len__(self) -> int:
        return self._clusters.ntotal

    @staticmethod
    def build(vectors: np.ndarray, prior: np.ndarray, queries: np.ndarray, best: int) -> Index:
        """It reads as few clusters as find nearly all the `best` rows for these sample queries [Q, W]."""
        faiss = _faiss()
        count = max(1, min(int(2 * math.sqrt(len(vectors))), len(vectors) // _SAMPLES_A_CLUSTER))
        drawn = np.random.default_rng(0).permutation(len(vectors))[: _SAMPLES_A_CLUSTER * count]
        sample = _padded(vectors[drawn], prior[drawn])
        means = faiss.Kmeans(width := sample.shape[1], count, niter=_ROUNDS, min_points_per_centroid=1)
        means.train(sample)
        # A row joins the nearest cluster, and a query reads those with which its product is highest.
        nearest, highest = means.index, faiss.IndexFlatIP(width)
        highest.add(means.centroids)
        # A shortlist is scored again exactly, so codes need only get the `best` rows into it.
        codes = width // 2 if best <= _FEW else width
        clusters = faiss.IndexIVFPQFastScan(nearest, width, count, codes, 4, faiss.METRIC_INNER_PRODUCT)
        clusters.by_residual, clusters.pq.cp.min_points_per_centroid = True, 1
        clusters.train(np.resize(sample, (max(len(sample), _CODE_VALUES), width)))
        for start in range(0, len(vectors), _CHUNK):
            clusters.add(_padded(vectors[start : start + _CHUNK], prior[start : start + _CHUNK]))
        clusters.quantizer, clusters.nprobe = highest, count
        index = Index.of(faiss.serialize_index(clusters))
        index._tune(queries, best)
        return index

    @staticmethod
    def of(contents: np.ndarray) -> Index:
        return Index(_faiss().deserialize_index(contents))

    def contents(self) -> np.ndarray:
        return _faiss().serialize_index(self._clusters)

    def best(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rough scores and their rows [Q, count], best first. Rows are -1 where too few were read."""
        return self._clusters.search(_padded(queries, np.ones(len(queries))), count)

    def _tune(self, queries: np.ndarray, best: int) -> None:
        clusters, wanted = self._clusters, self.best(queries, min(best, len(self)))[1]
        clusters.nprobe = min(8, clusters.nlist)
        while clusters.nprobe < clusters.nlist:
            found = self.best(queries, wanted.shape[1])[1]
            if (found[:, :, None] == wanted[:, None]).any(1).mean() >= _RECALL:
                return
            clusters.nprobe = min(math.ceil(1.4 * clusters.nprobe), clusters.nlist)


def _padded(vectors: np.ndarray, last: np.ndarray) -> np.ndarray:
    """With one more number, and zeros up to a multiple of 16, without which faiss uses no SIMD."""
    padded = np.zeros((len(vectors), -(-(vectors.shape[1] + 1) // 16) * 16), np.float32)
    padded[:, : vectors.shape[1]], padded[:, -1] = vectors, last
    return padded
