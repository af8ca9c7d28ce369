"""What a history's dislikes say of a candidate. Every other source sees the history without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Self

import numpy as np

from ....kernels.jit import cached_jit
from ...arrays import prefixed, require_kinds, under
from ...catalogue.vocabulary import Vocabulary
from ..events import PastEvents
from ..neighbours import KEPT_NEIGHBOURS, RANGES, SPANS, Neighbours, slot_of, slots_for
from ..source import UNLISTED, Candidates, Request, Saved, Source

OWN = 0  # the column of the first signal
_TABLES = "following", "chosen", "disliked"
_LEFT_AFTER_RETURNING = 0.5  # of a dislike, with each time that the user comes back to the item
_SMOOTHING = 2.0


@dataclass(frozen=True)
class Dislikes(Source):
    lifts: np.ndarray  # [items + 1]: the log of an item's dislikes, over those usual for its events
    # For an item: what its users chose next, what they chose about then, and what they disliked about then.
    tables: tuple[Neighbours, ...]
    weights: np.ndarray  # [signals], with which they add to the retriever's score

    @property
    def signals(self) -> Sequence[str]:
        near = (f"{table} with the dislikes, {span}" for table in _TABLES for span in SPANS)
        return ["disliked by this user", "disliked by others", *near]

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        signed = [request.dislikes for request in batch.requests]
        ends = np.fromiter(accumulate(map(len, signed), initial=0), np.int64, len(signed) + 1)
        self._read(out, column, np.concatenate(signed), ends, batch.rows, batch.offsets)

    def signals_of(self, dislikes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[rows, signals] for one request's `dislikes`."""
        out = np.zeros((len(rows), len(self.weights)), np.float32)
        self._read(out, 0, dislikes, np.array([0, len(dislikes)]), rows, np.array([0, len(rows)]))
        return out

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        if not (len(request.dislikes) and self.weights.any()):
            return None
        # Beside other events, a dislike also tells where the user is browsing. Alone, it only counts against.
        weights = self.weights if (request.dislikes >= 0).any() else self.weights.clip(max=0)
        if rows is not None:
            return self.signals_of(request.dislikes, rows) @ weights
        disliked = ~request.dislikes[request.dislikes < 0]
        reached = np.unique(np.concatenate([table.reach(disliked) for table in self.tables]))
        scores = self.lifts.take(np.arange(max(len(self.lifts) - 1, reached[-1] + 1)), mode="clip")
        scores *= self.weights[OWN + 1]
        scores[reached] = self.signals_of(request.dislikes, reached) @ weights
        return scores

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        if not (signed := events.with_dislikes):
            return None
        size = events.catalogue_size
        against = np.bincount(signed.items[signed.disliked], minlength=size + 1)
        usual = np.bincount(signed.items, minlength=size + 1) * (against.sum() / max(len(signed.items), 1))
        lifts = np.log((against + _SMOOTHING) / (usual + _SMOOTHING), dtype=np.float32)
        near = partial(Neighbours.of, signed.items, signed.offsets, size=size, keep=KEPT_NEIGHBOURS)
        tables = (
            near(signed.wanted, worth=RANGES["after"]),
            near(signed.wanted, worth=RANGES["around"]),
            near(signed.disliked, worth=RANGES["around"]),
        )
        return cls(lifts, tables, np.zeros(2 + len(_TABLES) * len(SPANS), np.float32))

    def save(self) -> Saved:
        arrays = {"lifts": self.lifts, "weights": self.weights}
        for name, table in zip(_TABLES, self.tables, strict=True):
            arrays |= prefixed(name, table._asdict())
        return Saved({}, arrays)

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, dict.fromkeys(("lifts", "weights"), (np.float32, 1)))
        lifts, weights = saved.arrays["lifts"].copy(), saved.arrays["weights"].copy()
        tables = tuple(Neighbours.load(under(name, saved.arrays), len(lifts) - 1) for name in _TABLES)
        found = cls(lifts, tables, weights)
        shaped = 1 < len(lifts) <= len(vocabulary) + 1 and len(weights) == len(found.signals)
        if not (shaped and np.isfinite(lifts.sum() + weights.sum())):
            raise ValueError("its dislikes are damaged")
        return found

    def _read(
        self, out: np.ndarray, column: int, signed: np.ndarray, ends: np.ndarray, *candidates: np.ndarray
    ) -> None:
        only_dislikes = _read_own(out, column, self.lifts, signed, ends, *candidates)
        for at, table in enumerate(self.tables if len(signed) else ()):
            table.read(out, column + 2 + at * len(SPANS), only_dislikes, ends, *candidates)


@cached_jit
def _read_own(
    out: np.ndarray,
    column: int,
    lifts: np.ndarray,
    signed: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """The first two signals. Returns the histories' disliked rows, with UNLISTED in place of the others."""
    only_dislikes = np.empty(len(signed), np.int64)
    for request in range(len(bounds) - 1):
        for index in range(bounds[request], bounds[request + 1]):
            out[index, column + OWN + 1] = lifts[min(rows[index], len(lifts) - 1)]
        if ends[request] == ends[request + 1]:
            continue
        slots, mask = slots_for(rows, bounds[request], bounds[request + 1])
        for at in range(ends[request], ends[request + 1]):
            is_dislike = signed[at] < 0
            only_dislikes[at] = ~signed[at] if is_dislike else UNLISTED
            index = slots[slot_of(slots, mask, rows, ~signed[at] if is_dislike else signed[at])]
            if index >= 0 and is_dislike:
                out[index, column + OWN] = 1
            elif index >= 0:
                out[index, column + OWN] *= _LEFT_AFTER_RETURNING
    return only_dislikes
