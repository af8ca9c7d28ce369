"""A simulated slow link between the tiers."""

import threading
import time

import numpy as np
from torch import Tensor

from jagrank.models.embeddings.engines import CopyEngine


class SlowLink:
    """Carries one transfer at a time, in either direction. The real copy's time comes on top."""

    def __init__(self) -> None:
        self.seconds_per_row = 0.0
        self._free_at, self._booking = 0.0, threading.Lock()

    def engine(self, table: Tensor, store: Tensor, workers: int) -> CopyEngine:
        return _SlowEngine(table, store, workers, self)

    def carry(self, rows: int) -> None:
        with self._booking:
            now = time.perf_counter()
            self._free_at = arrival = max(now, self._free_at) + rows * self.seconds_per_row
        if rows and arrival > now:
            time.sleep(arrival - now)


class _SlowEngine(CopyEngine):
    def __init__(self, table: Tensor, store: Tensor, workers: int, link: SlowLink) -> None:
        super().__init__(table, store, workers)
        self._link = link

    def load(self, rows: np.ndarray, slots: np.ndarray) -> Tensor:
        self._link.carry(len(rows))
        return super().load(rows, slots)

    def save(self, rows: np.ndarray, slots: np.ndarray) -> None:
        self._link.carry(len(rows))
        super().save(rows, slots)
