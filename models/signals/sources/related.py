"""How strongly the history's newest items point to the candidate, in a table of each item's neighbours."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...catalogue.vocabulary import Vocabulary
from ..events import LaterEvents, PastEvents
from ..factors import ease
from ..neighbours import KEPT_NEIGHBOURS, RANGES, SPANS, Neighbours
from ..source import Candidates, Saved, Source


@dataclass(frozen=True)
class Related(Source):
    """Its name is one of RANGES, whose pairs are counted, or `ease`."""

    table: Neighbours

    @property
    def signals(self) -> tuple[str, ...]:
        return SPANS

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        self.table.read(out, column, *batch.jagged)

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self:
        if name == "ease":
            return cls(ease(events.items, events.offsets, events.catalogue_size, KEPT_NEIGHBOURS))
        return cls(events.wide_neighbours if name == "around" else events.neighbours(RANGES[name]))

    def continued(self, name: str, events: LaterEvents) -> Self:
        """EASE needs the whole log, so it stays as it is, and knows no new item."""
        if name in RANGES:
            return replace(self, table=events.recount(self.table, RANGES[name]))
        offsets = np.pad(self.table.offsets, (0, events.catalogue_size + 1 - len(self.table.offsets)), "edge")
        return replace(self, table=Neighbours.frozen(offsets, self.table.rows, self.table.strengths))

    def save(self) -> Saved:
        return Saved({}, self.table._asdict())

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        return cls(Neighbours.load(saved.arrays, len(vocabulary)))
