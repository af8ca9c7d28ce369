"""How like a history's newest items a candidate is, in one respect: their words, say, or their company."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ....kernels.jit import cached_jit, inlined
from ....kernels.jit.simd import LANES, LINE, Array, fma, lane_sum, load, prefetch, splat, store
from ...arrays import require_kinds
from ...catalogue.describer import Descriptions
from ...catalogue.vocabulary import Vocabulary
from ..events import LaterEvents, PastEvents
from ..factors import company
from ..neighbours import SPAN_WEIGHTS, SPANS
from ..source import Candidates, Saved, Source


@dataclass(frozen=True)
class Likeness(Source):
    """The mean cosine with each of the history's SPANS. A vector has length 1 or 0, and 16 n numbers."""

    trained: np.ndarray  # [items, D] float32
    new: np.ndarray  # the same for the items that came later, or for the first of them

    @classmethod
    def of(cls, trained: np.ndarray) -> Self:
        trained.setflags(write=False)  # as when loaded, so that the same compiled code serves
        return cls(trained, np.empty((0, trained.shape[1]), np.float32))

    @property
    def signals(self) -> tuple[str, ...]:
        return SPANS

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        _read(out, column, self.trained, self.new, *batch.jagged)

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        vectors = company(events.wide_neighbours) if name == "company" else events.likenesses.get(name)
        return cls.of(vectors) if vectors is not None and (name == "company" or vectors.any()) else None

    def continued(self, name: str, events: LaterEvents) -> Self:
        """An audience is found from the whole log, so a new item gets none."""
        grown = np.pad(self.trained, ((0, events.catalogue_size - len(self.trained)), (0, 0)))
        return self.of(events.descriptions.likenesses(events.rarities).get(name, grown))

    def with_new_items(self, name: str, rows: np.ndarray, items: Descriptions, rarities: np.ndarray) -> Self:
        if (vectors := items.likenesses(rarities).get(name)) is None:
            return self
        return replace(self, new=with_rows(self.new, rows - len(self.trained), vectors))

    def save(self) -> Saved:
        return Saved({}, {"vectors": self.trained})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, {"vectors": (np.float32, 2)})
        vectors = saved.arrays["vectors"]
        if len(vectors) != len(vocabulary) or vectors.shape[1] % LINE or not np.isfinite(vectors.sum()):
            raise ValueError("its likeness vectors are damaged")
        return cls.of(vectors)


def with_rows(table: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The table itself, changed; or a longer copy, with room to spare."""
    if rows.max() >= len(table):
        table = np.pad(table, ((0, 2 * rows.max() + 1 - len(table)), (0, 0)))
    table[rows] = vectors
    return table


@inlined
def part_of_row(trained: Array, new: Array, row: int, at: int) -> Array:
    if row < len(trained):
        return load(trained, (row, at))
    return load(new, (row - len(trained), at)) if row < len(trained) + len(new) else splat(0)


@partial(cached_jit, nogil=True)
def dots_with(vector: Array, trained: Array, new: Array, rows: Array) -> Array:
    dots = np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        total = splat(0)
        for at in range(0, len(vector), LANES):
            total = fma(part_of_row(trained, new, rows[index], at), load(vector, (at,)), total)
        dots[index] = lane_sum(total)
    return dots


@partial(cached_jit, nogil=True)
def _read(
    out: Array,
    column: int,
    trained: Array,
    new: Array,
    histories: Array,
    ends: Array,
    rows: Array,
    bounds: Array,
) -> None:
    width = trained.shape[1]
    means = np.empty((len(SPANS), width), np.float32)
    for query in range(len(bounds) - 1):
        if ends[query] == ends[query + 1]:
            continue
        for index in range(bounds[query], bounds[query + 1]):
            for at in range(0, width, LINE):
                prefetch(trained, (min(rows[index], len(trained) - 1), at))
        ages = min(ends[query + 1] - ends[query], len(SPAN_WEIGHTS))
        for span in range(len(SPANS)):
            for at in range(0, width, LANES):
                mean, total = splat(0), np.float32(0)
                for age in range(ages):
                    weight, item = SPAN_WEIGHTS[age, span], histories[ends[query + 1] - 1 - age]
                    if not weight:
                        break
                    mean, total = fma(part_of_row(trained, new, item, at), weight, mean), total + weight
                store(means, (span, at), mean / total)
        for index in range(bounds[query], bounds[query + 1]):
            for span in range(len(SPANS)):
                cosine = splat(0)
                for at in range(0, width, LANES):
                    cosine = fma(part_of_row(trained, new, rows[index], at), load(means, (span, at)), cosine)
                out[index, column + span] = lane_sum(cosine)
