"""What the head minimises.

A click is rarer in a long slate and low on the page, yet a score may depend on neither. So training adds an
`Exposure` to each logit, which serving does without. A softmax within each slate teaches the order. A weaker
term for each row by itself teaches how likely a label is at all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....kernels.jagged import offsets_of
from ....kernels.jit import cached_jit
from ...signals.counters.layout import BUCKET_EDGES, buckets
from ..items import spans

POINTWISE = 0.25
FEW_LABELS = 5_000  # below so many, a linear model does about as well as layers, and far better than trees


class Rows(NamedTuple):
    """Whole slates, in time order."""

    signals: np.ndarray  # [R, signals] float32
    outcomes: np.ndarray  # [R, labels] float32
    places: np.ndarray  # [R], the bucket of each one's position
    offsets: np.ndarray  # [slates + 1]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def slates(self) -> np.ndarray:
        """[R], each row's."""
        return np.arange(len(self.offsets) - 1).repeat(self.sizes)

    def between(self, start: int, stop: int) -> Rows:
        rows = slice(self.offsets[start], self.offsets[stop])
        return self._only(rows, self.offsets[start : stop + 1] - rows.start)

    def with_columns(self, columns: np.ndarray) -> Rows:
        return self._replace(signals=np.ascontiguousarray(self.signals[:, columns]))

    def take(self, slates: np.ndarray) -> Rows:
        sizes = self.offsets[slates + 1] - self.offsets[slates]
        return self._only(spans(self.offsets[slates], sizes), offsets_of(sizes))

    def _only(self, rows: slice | np.ndarray, offsets: np.ndarray) -> Rows:
        return Rows(self.signals[rows], self.outcomes[rows], self.places[rows], offsets)


class Exposure(nn.Module):
    """What a row's position and its slate's size add to each label's logit."""

    def __init__(self, rows: Rows) -> None:
        super().__init__()
        shape = len(BUCKET_EDGES), rows.outcomes.shape[1]
        self.by_place, self.by_size = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape))
        self.slope, self._usual_size = nn.Parameter(torch.zeros(shape[1])), float(rows.sizes.mean())

    def forward(self, rows: Rows) -> Tensor:
        sizes = rows.sizes.repeat(rows.sizes)
        relative = torch.from_numpy(np.log(sizes / self._usual_size, dtype=np.float32))
        by_size = (
            self.by_size.index_select(0, torch.from_numpy(buckets(sizes - 1)))
            + relative[:, None] * self.slope
        )
        return by_size + self.by_place.index_select(0, torch.from_numpy(rows.places))


def loss_of(logits: Tensor, outcomes: Tensor, slates: Tensor) -> Tensor:
    """[labels], the mean for a row. logits, outcomes: [R, labels]. slates: [R], numbered from 0 in order."""
    pointwise = functional.binary_cross_entropy_with_logits(logits, outcomes, reduction="none").mean(0)
    if (count := int(slates[-1]) + 1) == len(slates):
        return POINTWISE * pointwise
    logits = logits.clamp(-30, 30)
    totals = logits.new_zeros(count, logits.shape[1]).index_add(0, slates, logits.exp())
    return POINTWISE * pointwise + (outcomes * (totals.log().index_select(0, slates) - logits)).mean(0)


@cached_jit
def derivatives(
    logits: np.ndarray, outcomes: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first and second of that loss, summed over rows, for one label's logits [R]."""
    first, second = np.empty(len(logits), np.float32), np.empty(len(logits), np.float32)
    for slate in range(len(offsets) - 1):
        rows, total, labels = range(offsets[slate], offsets[slate + 1]), 0.0, 0.0
        for row in rows:
            first[row] = np.exp(min(max(logits[row], -30), 30))  # the odds, for now
            total, labels = total + first[row], labels + outcomes[row]
        for row in rows:
            chance, share = first[row] / (1 + first[row]), first[row] / total
            first[row] = POINTWISE * (chance - outcomes[row]) + share * labels - outcomes[row]
            second[row] = POINTWISE * chance * (1 - chance) + share * labels * (1 - share)
    return first, second
