"""What the head minimises.

A click is rarer in a long slate and low on the page, yet a score may depend on neither. So training adds an
`Exposure` to each logit, which serving does without. A softmax within each slate teaches the order. A weaker
term for each row by itself teaches how likely a label is at all.

For a value, the softmax takes the amounts as gains, and the other term is Poisson's, whose best guess is the
expected amount.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....kernels.jagged import offsets_of
from ....kernels.jit import cached_jit
from ...scoring.outputs import MOST_LOG_AMOUNT
from ...signals.counters.layout import BUCKET_EDGES, buckets
from ..items import spans

POINTWISE = 0.25
FEW_LABELS = 5_000  # below so many, a linear model does about as well as layers, and far better than trees


class Rows(NamedTuple):
    """Whole slates, in time order."""

    signals: np.ndarray  # [R, signals] float32
    outcomes: np.ndarray  # [R, labels] float32: 0 or 1, or a value's amount in its unit
    places: np.ndarray  # [R], the bucket of each one's position
    offsets: np.ndarray  # [slates + 1]
    is_value: tuple[bool, ...] = (False,)  # for each label

    def usual_logits(self) -> Tensor:
        """[labels]: those that would predict the mean."""
        means = torch.from_numpy(self.outcomes.mean(0, np.float64)).float()
        return torch.where(torch.tensor(self.is_value), means.clamp(1e-6).log(), means.logit(1e-4))

    def of_label(self, label: int) -> Rows:
        return self._replace(outcomes=self.outcomes[:, [label]], is_value=(self.is_value[label],))

    def loss(self, logits: Tensor) -> Tensor:
        """[labels], the mean for a row, from logits [R, labels]."""
        outcomes = torch.from_numpy(self.outcomes)
        pointwise = POINTWISE * pointwise_losses(logits, outcomes, self.is_value).mean(0)
        if len(self.sizes) == len(outcomes):
            return pointwise
        logits, slates = logits.clamp(-30, 30), torch.from_numpy(self.slates)
        totals = logits.new_zeros(len(self.sizes), logits.shape[1]).index_add(0, slates, logits.exp())
        return pointwise + (outcomes * (totals.log().index_select(0, slates) - logits)).mean(0)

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
        return Rows(self.signals[rows], self.outcomes[rows], self.places[rows], offsets, self.is_value)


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


def pointwise_losses(logits: Tensor, outcomes: Tensor, is_value: Sequence[bool]) -> Tensor:
    """[R, labels], in nats."""
    logistic = functional.softplus(logits) - outcomes * logits
    if not any(is_value):
        return logistic
    # Past the limit it goes on as a straight line, so that one step too far cannot overflow.
    bounded = logits.clamp(max=MOST_LOG_AMOUNT)
    poisson = bounded.exp() * (1 + logits - bounded) - outcomes * logits
    return torch.where(torch.tensor(is_value), poisson, logistic)


@cached_jit
def derivatives(
    logits: np.ndarray, outcomes: np.ndarray, offsets: np.ndarray, is_value: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The first and second of that loss, summed over rows, for one label's logits [R]."""
    first, second = np.empty(len(logits), np.float32), np.empty(len(logits), np.float32)
    for slate in range(len(offsets) - 1):
        rows, total, labels = range(offsets[slate], offsets[slate + 1]), 0.0, 0.0
        for row in rows:
            first[row] = np.exp(min(max(logits[row], -30), 30))  # the odds, for now
            total, labels = total + first[row], labels + outcomes[row]
        for row in rows:
            mean, share = first[row] if is_value else first[row] / (1 + first[row]), first[row] / total
            variance = mean if is_value else mean * (1 - mean)
            first[row] = POINTWISE * (mean - outcomes[row]) + share * labels - outcomes[row]
            second[row] = POINTWISE * variance + share * labels * (1 - share)
    return first, second
