"""What users do with an item: whether it gets more purchases, say, or more five stars, than most."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...arrays import require_kinds
from ...catalogue.vocabulary import Vocabulary
from ..events import PastEvents
from ..source import Candidates, Saved, Source

_MOST_ACTIONS, _SMOOTHING = 12, 2.0


@dataclass(frozen=True)
class ActionMix(Source):
    lifts: np.ndarray  # [items + 1, actions]; the last stands for every new item

    @classmethod
    def of(cls, events: PastEvents, actions: range) -> Self | None:
        """Among the first of these actions."""
        if len(actions := actions[:_MOST_ACTIONS]) < 2:
            return None
        size = events.catalogue_size + 1
        counts = np.stack(
            [np.bincount(events.items[events.actions == x], minlength=size) for x in actions], 1
        )
        expected = counts.sum(1, keepdims=True) * counts.sum(0) / max(1, counts.sum())
        return cls(np.log((counts + _SMOOTHING) / (expected + _SMOOTHING), dtype=np.float32))

    @property
    def signals(self) -> list[str]:
        return [f"lift of action {number}" for number in range(self.lifts.shape[1])]

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        out[:, column : column + self.lifts.shape[1]] = self.lifts.take(batch.rows, 0, mode="clip")

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, {"lifts": (np.float32, 2)})
        return cls(saved.arrays["lifts"])
