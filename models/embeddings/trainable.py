"""The item table in training: sparse updates, so an untouched row never changes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from .table import CacheStats


class NamesRows(Protocol):
    @property
    def rows(self) -> np.ndarray:
        """The distinct table rows that a step reads and updates, negatives too, in rising order."""
        ...


Step = TypeVar("Step", bound=NamesRows)


class WorkingRows(NamedTuple):
    """Where a step's U rows lie on the device."""

    store: Tensor  # [slots, W + 1]
    slots: Tensor  # [U]

    def vectors(self) -> Tensor:
        """A copy [U, W] that collects the gradient."""
        return self.store[:, :-1].index_select(0, self.slots).requires_grad_()

    def descend(self, gradient: Tensor, rate: float) -> None:
        """One step of row-wise Adagrad, whose whole state is one number a row."""
        rows = self.store.index_select(0, self.slots)
        rows[:, -1] += gradient.square().mean(1)
        rows[:, :-1].addcdiv_(gradient, rows[:, -1:].sqrt() + 1e-10, value=-rate)
        self.store.index_copy_(0, self.slots, rows)


class TrainableTable:
    def __init__(self, state: Tensor) -> None:
        """state: [items, W + 1], each vector followed by its optimizer state, so the two travel together."""
        self.state = state

    def steps(self, steps: Iterable[Step]) -> Iterator[tuple[Step, WorkingRows]]:
        """Each step with its rows on the device. Once this is exhausted, `state` holds every update."""
        for step in steps:
            yield step, WorkingRows(self.state, torch.from_numpy(step.rows).to(self.state.device))

    def stats(self) -> CacheStats:
        return CacheStats(table_bytes=self.state.nbytes)
