"""What the sequence network says of a candidate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import require_kinds
from ...catalogue.vocabulary import Vocabulary
from ..events import LaterEvents
from ..source import UNLISTED, Candidates, Saved, Source

TERM = 1  # the column of the candidate-aware term, after the dot product


@dataclass(frozen=True)
class NetworkOutputs(Source):
    # [items + 1] bool: whose vectors the network has learned, the last entry standing for every new item.
    # The others get zeros, and are left out of a history. None is all of them.
    known: np.ndarray | None = None
    frozen: bool = False  # it was trained on what a head had missed, so next events must not train it

    @property
    def signals(self) -> tuple[str, ...]:
        return "dot product", "candidate-aware term"

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        outputs = batch.network[:, :2]
        if self.known is not None:
            outputs = outputs * (self.known.take(batch.rows, mode="clip") & (batch.rows != UNLISTED))[:, None]
        out[:, column : column + 2] = outputs

    def continued(self, name: str, events: LaterEvents) -> Self:
        if self.known is None:
            return self
        known = np.pad(self.known, (0, events.catalogue_size + 1 - len(self.known)), "edge")
        known[events.items] |= not self.frozen
        return replace(self, known=known)

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        if "known" not in saved.arrays:
            return cls()
        require_kinds(saved.arrays, {"known": (np.bool_, 1)})
        if len(saved.arrays["known"]) != len(vocabulary) + 1:
            raise ValueError("its files disagree on the number of items")
        return cls(saved.arrays["known"].copy(), bool(saved.fields["frozen"]))
