"""How often each item occurs."""

import numpy as np


class Popularity:
    """The ranking for a user with no history: the log of each item's share of all events."""

    def __init__(self, counts: np.ndarray, order: np.ndarray | None = None) -> None:
        """counts: [items]. order: the rows from most to least frequent, if already known."""
        self.counts = counts
        self.order = np.argsort(-counts, kind="stable") if order is None else order
        self._total = counts.sum(dtype=np.float64) + len(counts)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        counts = self.counts.take(rows, mode="clip") * (rows < len(self.counts))  # a new item has none
        return np.log((counts + 1) / self._total, dtype=np.float64)

    def top(self, count: int, excluded: np.ndarray) -> np.ndarray:
        rows = self.order[: count + len(excluded)].astype(np.int64)
        return rows[~np.isin(rows, excluded)][:count]
