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
from .kernels import AnyEncoder, Candidates, Histories, Memory, Tasks
from .products import PRECISIONS
from .shallow import ShallowEncoder, as_shallow, can_be_shallow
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
        table: Tensor,
        by_count: np.ndarray,
        cache_bytes: int,
        precision: Precision,
    ) -> None:
        """table: the trained items' vectors, which must not change. by_count: its rows, popular first."""
        super().__init__(network)
        self._precision, pack = PRECISIONS[precision]
        encoder, self._head = arrange(network, pack)
        heads, width = network.attend.heads, table.shape[1]
        self._planes, self._size = (len(encoder.key_value), 2 * heads), whole_vectors(width // heads)
        self._encoder, self._item_keys = encoder, None
        if precision == "float32" and can_be_shallow(encoder):
            self._encoder, self._item_keys = as_shallow(encoder, table, by_count)
            cache_bytes = 0  # its events take less time than a hit in the history cache would
        self._cache = HistoryCache(cache_bytes, (*self._planes, PAGE, self._size))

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
        self._launch(tasks, self._encoder, rows, encoded, candidates, self._cache.no_pages, room=0)
        return candidates.out

    def history_stats(self) -> HistoryStats:
        return self._cache.stats()

    def _candidates(self, listed: np.ndarray) -> Candidates:
        return Candidates(listed, np.empty((len(listed), 2 + len(self._head.user)), np.float32))

    def _encode(
        self, rows: Tensor, batch: JaggedBatch, candidates: Candidates, offsets: np.ndarray
    ) -> Histories:
        users, lengths = np.empty((len(batch.queries), rows.shape[1]), np.float32), batch.lengths
        encoder, columns = self._encoder_for(rows, batch)
        histories, room = Histories(columns, batch.offsets, users), max(lengths.tolist()) + LANES
        with self._cache.pages_for(batch.identities, self._features(batch), batch.offsets) as pages:
            order = (PAGE * pages.found - lengths).argsort()  # the longest first
            tasks = Tasks(np.zeros(1, np.int64), order, offsets[order], offsets[order + 1], encoding=True)
            self._launch(tasks, encoder, rows, histories, candidates, pages, 0 if self._item_keys else room)
        return histories

    def _encoder_for(self, rows: Tensor, batch: JaggedBatch) -> tuple[AnyEncoder, np.ndarray]:
        """The encoder for one batch, and the columns that it reads.

        A shallow one needs the keys of the batch's items.
        """
        if not (self._item_keys and isinstance(self._encoder, ShallowEncoder)):
            return self._encoder, batch.columns
        columns = batch.columns[:4].copy()
        cold_keys = self._item_keys.cold_keys(columns[3], batch.identities, rows, columns[0])
        return self._encoder._replace(cold_keys=cold_keys), columns

    def _features(self, batch: JaggedBatch) -> np.ndarray:
        """[2, L]: all but the item that an event's keys depend on. For HSTU, a gap's bucket is not enough."""
        if isinstance(self._encoder, HstuEncoder):
            return np.stack([0 * batch.columns[1], batch.columns[1] + (MAX_ACTIONS + 1) * batch.columns[4]])
        return batch.columns[1:3]

    def _launch(
        self,
        tasks: Tasks,
        encoder: AnyEncoder,
        rows: Tensor,
        histories: Histories,
        candidates: Candidates,
        pages: Pages,
        room: int,
    ) -> None:
        """`room` is how many events' keys and values a worker may need."""
        workers = workers_for(len(tasks.histories))
        memory = Memory(np.empty((*self._planes, workers * room, self._size), np.float32), room)
        kernel = _KERNELS[type(encoder), type(self._precision)]
        weights = encoder, self._head, rows.numpy()
        kernel(workers, tasks, *weights, histories, candidates, memory, pages, self._precision)
