"""Running a batch through the fused kernels."""

import threading

import numpy as np
import torch
from torch import Tensor

from ...kernels.cpu.launch import chunk_count
from ...kernels.cpu.simd import LANES
from ..batch import JaggedBatch
from ..events import MAX_ACTIONS
from ..forward import Forward
from ..transformer import Transformer
from . import kernels
from .history_cache import PAGE, HistoryCache, HistoryStats
from .weights import arrange


class FusedForward(Forward):
    def __init__(self, network: Transformer, cache_bytes: int) -> None:
        super().__init__(network)
        self._encoder, self._head = arrange(network)
        size, width = len(self._encoder.turns), self._encoder.gaps.shape[1]
        self._planes, self._size = (len(network.blocks), 2 * width // size), size
        self._cache, self._encoding = HistoryCache(cache_bytes, (*self._planes, PAGE, size)), threading.Lock()

    @staticmethod
    def suits(network: Transformer) -> bool:
        width = network.user_norm.normalized_shape[0]
        few_actions = network.embed.actions.num_embeddings <= MAX_ACTIONS + 1
        return few_actions and width <= kernels.MAX_WIDTH and width // network.attend.heads % LANES == 0

    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, kernels.Encoded]:
        offsets, count = batch.offsets, len(batch.queries)
        starts = offsets + LANES * np.arange(count + 1)
        memory = np.empty((*self._planes, starts[-1], self._size), np.float32)
        encoded = kernels.Encoded(np.empty((count, rows.shape[1]), np.float32), memory, starts, offsets)
        with self._encoding:
            try:
                pages = self._cache.plan(batch.events.items, batch.columns[1:3], offsets)
                longest_first = np.argsort(PAGE * pages.found - np.diff(offsets))
                kernels.encode(
                    count, longest_first, self._encoder, rows.numpy(), batch.columns, pages, encoded
                )
            except BaseException:
                self._cache.clear()
                raise
        return torch.from_numpy(encoded.users), encoded

    def score(
        self,
        encoded: kernels.Encoded,
        waits: np.ndarray,
        rows: Tensor,
        listed: np.ndarray,
        offsets: np.ndarray,
    ) -> np.ndarray:
        out = np.empty((len(listed), 2 + len(self._head.action_user)), np.float32)
        tasks = chunk_count(offsets, kernels.TASK_CANDIDATES)
        kernels.score(tasks, self._head, encoded, waits, rows.numpy(), listed, offsets, out)
        return out

    def history_stats(self) -> HistoryStats:
        return self._cache.stats()
