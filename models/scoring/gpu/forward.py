"""Running a batch through the GPU's kernels."""

import threading
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...networks.transformer import Transformer
from ...transfers import download
from ..batch import JaggedBatch
from ..forward import Forward, HistoryStats
from ..fused.history_cache import PAGE, HistoryCache, Pages
from . import attention, steps
from .graphs import Launches, captured
from .packet import bucket_for, of_candidates, of_histories, send
from .weights import arrange


class GpuForward(Forward):
    """All threads must queue on one stream, as by default, so that a page is filled before it is read."""

    def __init__(
        self,
        network: Transformer,
        device: torch.device,
        dtype: torch.dtype,
        cache_bytes: int,
    ) -> None:
        """`dtype` is that of the products' inputs, the keys and the values. Sums are float32."""
        super().__init__(network)
        self._weights = weights = arrange(network, device, dtype)
        self._span = attention.tiling(dtype, weights.turns.shape[1])["BLOCK_Q"]
        page = len(weights.layers), PAGE, 2 * weights.gaps.shape[1]
        try:
            self._cache = HistoryCache(cache_bytes, page, like=weights.layers[0].project.weight)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"{device} has no room for the history cache; lower --history-cache-mb"
            ) from error
        self._turn = threading.Lock()  # for the workspace that the graphs share
        self._work, self._graphs = steps.workspace(weights, 0), dict[int, Launches]()

    @torch.inference_mode()
    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        """One upload, one graph and one download."""
        rows = rows.contiguous()
        candidates = of_candidates(batch.candidates, offsets)
        with self._turn, self._pages_for(batch) as pages:
            sections = {**of_histories(batch, pages, self._span), **candidates}
            bucket = bucket_for(sections, len(batch.identities))
            if bucket > len(self._work.x):
                self._graphs.clear()  # they hold the old workspace's addresses
                self._work = steps.workspace(self._weights, bucket)
            send(sections, rows, self._work.packet)
            if bucket in self._graphs:
                self._graphs[bucket]()
            else:
                launches = partial(steps.rank, self._weights, pages.store, self._work, bucket)
                launches()
                self._graphs[bucket] = captured(launches, rows.device)
            return download(self._work.out[: len(batch.candidates)])

    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, Tensor]:
        """Encode the histories, with no CUDA graph and no wait.

        It has a workspace of its own, so others may rank during its scan.
        """
        rows = rows.contiguous()
        with self._pages_for(batch) as pages:
            sections = of_histories(batch, pages, self._span)
            work = steps.workspace(self._weights, bucket := bucket_for(sections, len(batch.identities)))
            send(sections, rows, work.packet)
            steps.encode(self._weights, pages.store, work, bucket)
        return work.users[: len(batch.queries)], work.users

    def score(self, encoded: Tensor, rows: Tensor, listed: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        rows, sections = rows.contiguous(), of_candidates(listed, offsets)
        work = steps.workspace(self._weights, bucket := bucket_for(sections))
        send(sections, rows, work.packet)
        steps.score(self._weights, encoded, work, bucket)
        return download(work.out[: len(listed)])

    def history_stats(self) -> HistoryStats:
        return self._cache.stats()

    def _pages_for(self, batch: JaggedBatch) -> AbstractContextManager[Pages]:
        return self._cache.pages_for(batch.identities, batch.columns[1:3], batch.offsets)
