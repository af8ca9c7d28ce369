"""Running a batch through a network, in PyTorch: any architecture, on any device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...kernels import Jagged
from ..networks.history import histories_on
from ..networks.network import Network, Prefixes
from ..transfers import download, upload
from .batch import JaggedBatch


class HistoryStats(NamedTuple):
    """The history cache's counts and size."""

    hits: int = 0  # in events, as are misses
    misses: int = 0
    size_bytes: int = 0


class Forward:
    def __init__(self, network: Network, with_term: bool = False) -> None:
        """Only this way of running a network has the candidate-aware term. Left out, it is zero."""
        self._network, self._with_term = network, with_term

    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        """Both halves, for a batch whose queries all name their candidates."""
        return self.score(self.encode(rows, batch)[1], rows, batch.candidates, offsets)

    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, Any]:
        """The users [B, W], and whatever `score` needs of their histories."""
        encoding = self._network.encode(rows, histories_on(rows.device, batch.columns, batch.offsets))
        return encoding.users, (encoding, batch.request_gaps)

    def score(self, encoded: Any, rows: Tensor, listed: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """[C, 2 + actions] for `rows[listed]`: the dot product, the term, and each action's chance."""
        (users, memory), request_gaps = encoded
        owners = np.repeat(np.arange(len(users)), np.diff(offsets))
        sent = [upload(rows.device, x) for x in (listed, request_gaps, owners)]
        vectors, prefixes = rows.index_select(0, sent[0]), Prefixes(users, sent[1], memory.lengths, sent[2])
        if self._with_term:
            parts = [self._network.score(memory, Jagged(vectors, offsets), prefixes)]
        else:
            dots = (users.index_select(0, prefixes.owners) * vectors).sum(1, keepdim=True)
            parts = [dots, torch.zeros_like(dots)]
        if head := self._network.action_head:
            parts.append(head(users.index_select(0, prefixes.owners), vectors).softmax(1))
        return download(torch.cat(parts, 1))

    def history_stats(self) -> HistoryStats:
        return HistoryStats()
