"""What the head learns from: validation shortlists, and the item that each user went on to choose."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....kernels.jagged import offsets_of
from ...scoring.head import Head
from ...scoring.scorer import Scorer
from ..sequences.past import Past
from .objective import Rows

_LENGTH, _MOST = 200, 4_000


class Shortlists(NamedTuple):
    """The validation shortlists that hold the item that was chosen."""

    cases: np.ndarray  # [N], which of the past's targets
    rows: np.ndarray  # [N, K]
    signals: Tensor  # [N, K, signals]
    absent: Tensor  # [N, K], minus infinity past a short list's end, and otherwise 0
    chosen: Tensor  # [N]
    share: float = 1.0  # of all the shortlists, that held it

    @staticmethod
    def of(scorer: Scorer, past: Past) -> Shortlists | None:
        asked = enumerate(zip(scorer.score_all(past.queries(_LENGTH)), past.answers, strict=True))
        hits = [
            (case, found.rows.copy(), found.signals.copy(), int((found.rows == answer).argmax()))
            for case, (found, answer) in asked
            if found.signals is not None and answer in found.rows
        ]
        if not hits:
            return None
        drawn = np.sort(np.random.default_rng(0).permutation(len(hits))[:_MOST])
        cases, rows, signals, chosen = zip(*(hits[at] for at in drawn), strict=True)
        rows, signals = (
            torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, x)), True, filler)
            for x, filler in ((rows, -1), (signals, 0))
        )
        absent = torch.where(rows < 0, -torch.inf, 0)
        share = len(hits) / len(past.targets)
        return Shortlists(np.array(cases), rows.numpy().clip(0), signals, absent, torch.tensor(chosen), share)

    def as_rows(self) -> Rows:
        """The shortlists as slates, whose one label is that the item was chosen."""
        present = self.absent == 0
        chosen = functional.one_hot(self.chosen, present.shape[1])[present][:, None].float().numpy()
        offsets = offsets_of(present.sum(1).numpy())
        return Rows(self.signals[present].numpy(), chosen, np.zeros(len(chosen), np.int64), offsets)

    def loss(self, scores: Tensor) -> Tensor:
        """The softmax loss of scores [N, K], summed, in nats."""
        return functional.cross_entropy(scores + self.absent, self.chosen, reduction="sum")

    def scores(self, head: Head) -> Tensor:
        """[N, K]. The head reads as many of the signals as it knows."""
        signals = self.signals[..., : head.linear.shape[1] - 1].flatten(0, 1).contiguous().numpy()
        return torch.from_numpy(head.logits(signals)).view(self.rows.shape).float()
