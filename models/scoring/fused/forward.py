"""Running a batch through the fused kernel."""

from collections import defaultdict
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor

from ....kernels.jit import Kernel, workers_for
from ....kernels.jit.simd import LANES
from ....kernels.jit.tiles import PANEL, whole_vectors
from ...events import MAX_ACTIONS
from ...networks.history import positions_in
from ...networks.hstu import Hstu
from ...networks.network import Network
from ...networks.settings import Precision
from ...networks.transformer import Transformer
from ..batch import NO_ROWS, JaggedBatch
from ..forward import Forward, HistoryStats
from . import kernels
from .history_cache import PAGE, HistoryCache, Pages
from .kernels import Candidates, Histories, Memory, Tasks
from .products import PRECISIONS
from .shallow import as_shallow, can_be_shallow
from .steps import MAX_WIDTH
from .weights import HstuEncoder, arrange

_TASK_CANDIDATES = 8 * PANEL
_KERNELS = defaultdict[tuple[type, type], Kernel](lambda: Kernel(kernels.work))  # by encoder and precision


def is_fusable(network: Network) -> TypeGuard[Transformer | Hstu]:
    """The kernel is these classes written out. It would ignore whatever a subclass changes."""
    return (
        (type(network) is Transformer or type(network) is Hstu)
        and network.user_norm.normalized_shape[0] <= MAX_WIDTH
        and network.embed.actions.num_embeddings <= MAX_ACTIONS + 1
    )


class FusedForward(Forward):
    def __init__(
        self,
        network: Transformer | Hstu,
        cache_bytes: int,
        precision: Precision = "float32",
        table: Tensor | None = None,
    ) -> None:
        """`table` is the item table, if batches index it in place. It must not change."""
        super().__init__(network)
        self._precision, pack = PRECISIONS[precision]
        self._encoder, self._head = arrange(network, pack)
        heads, width = network.attend.heads, self._encoder.gaps.shape[1]
        self._planes, self._size = (len(self._encoder.key_value), 2 * heads), whole_vectors(width // heads)
        self._cache = HistoryCache(cache_bytes, (*self._planes, PAGE, self._size))
        self._table, self._shallow = table, None
        if table is not None and precision == "float32" and can_be_shallow(self._encoder, table.numpy()):
            self._shallow = as_shallow(self._encoder, table.numpy())

    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        """One launch, in which the worker that encodes a history also scores its candidates."""
        if workers_for(len(batch.queries)) < workers_for(len(batch.candidates) // _TASK_CANDIDATES):
            return super().rank(rows, batch, offsets)  # which shares out a history's candidates
        candidates = self._candidates(batch.candidates)
        self._encode(rows, batch, candidates, offsets)
        return candidates.out

    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, Histories]:
        histories = self._encode(rows, batch, self._candidates(NO_ROWS), 0 * batch.offsets)
        return torch.from_numpy(histories.users), histories

    def score(self, encoded: Histories, rows: Tensor, listed: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        candidates, shares = self._candidates(listed), -(-np.diff(offsets) // _TASK_CANDIDATES)
        owners = np.arange(len(shares)).repeat(shares)
        begins = offsets[owners] + _TASK_CANDIDATES * positions_in(shares)
        ends = np.minimum(begins + _TASK_CANDIDATES, offsets[owners + 1])
        tasks = Tasks(np.zeros(1, np.int64), owners, begins, ends, encoding=False)
        self._launch(tasks, rows, encoded, candidates, self._cache.no_pages, room=0)
        return candidates.out

    def history_stats(self) -> HistoryStats:
        return self._cache.stats()

    def _candidates(self, listed: np.ndarray) -> Candidates:
        return Candidates(listed, np.empty((len(listed), 2 + len(self._head.user)), np.float32))

    def _encode(
        self, rows: Tensor, batch: JaggedBatch, candidates: Candidates, offsets: np.ndarray
    ) -> Histories:
        users, lengths = np.empty((len(batch.queries), rows.shape[1]), np.float32), batch.lengths
        histories = Histories(batch.columns, batch.offsets, users)
        if self._shallow and rows is self._table:  # quicker than even a hit in the history cache
            order = (-lengths).argsort()
            tasks = Tasks(np.zeros(1, np.int64), order, offsets[order], offsets[order + 1], encoding=True)
            self._launch(tasks, rows, histories, candidates, self._cache.no_pages, room=0)
            return histories
        with self._cache.pages_for(batch.identities, self._features(batch), batch.offsets) as pages:
            order = (PAGE * pages.found - lengths).argsort()  # the longest first
            tasks = Tasks(np.zeros(1, np.int64), order, offsets[order], offsets[order + 1], encoding=True)
            self._launch(tasks, rows, histories, candidates, pages, room=max(lengths.tolist()) + LANES)
        return histories

    def _features(self, batch: JaggedBatch) -> np.ndarray:
        """[2, L]: all but the item that an event's keys depend on. For HSTU, a gap's bucket is not enough."""
        if isinstance(self._encoder, HstuEncoder):
            return np.stack([0 * batch.columns[1], batch.columns[1] + (MAX_ACTIONS + 1) * batch.columns[4]])
        return batch.columns[1:3]

    def _launch(
        self,
        tasks: Tasks,
        rows: Tensor,
        histories: Histories,
        candidates: Candidates,
        pages: Pages,
        room: int,
    ) -> None:
        """`room` is how many events' keys and values a worker may need."""
        workers = workers_for(len(tasks.histories))
        memory = Memory(np.empty((*self._planes, workers * room, self._size), np.float32), room)
        encoder = self._shallow if self._shallow and rows is self._table else self._encoder
        kernel = _KERNELS[type(encoder), type(self._precision)]
        weights = encoder, self._head, rows.numpy()
        kernel(workers, tasks, *weights, histories, candidates, memory, pages, self._precision)
