"""What a history's dislikes say of a candidate. Every other source sees the history without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from ....kernels.jagged import offsets_of
from ....kernels.jit import cached_jit
from ...arrays import prefixed, require_kinds, under
from ...catalogue.vocabulary import Vocabulary
from ..events import PastEvents, SignedEvents
from ..neighbours import KEPT_NEIGHBOURS, RANGES, SPANS, Neighbours, slot_of, slots_for
from ..source import UNLISTED, Candidates, Request, Saved, Source

OWN = 0  # the column of the first signal
_TABLES = "chosen", "disliked"
_LEFT_AFTER_RETURNING = 0.5  # of a dislike, with each time that the user comes back to the item
_SMOOTHING = 2.0


@dataclass(frozen=True)
class Dislikes(Source):
    lifts: np.ndarray  # [items + 1]: the log of an item's dislikes, over those usual for its events
    chosen: Neighbours  # for a disliked item, those that its users chose about then
    disliked: Neighbours  # and those that they disliked too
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
        if rows is not None:
            return self.signals_of(request.dislikes, rows) @ self.weights
        disliked = ~request.dislikes[request.dislikes < 0]
        reached = np.union1d(self.chosen.reach(disliked), self.disliked.reach(disliked))
        scores = self.lifts.take(np.arange(max(len(self.lifts) - 1, reached[-1] + 1)), mode="clip")
        scores *= self.weights[OWN + 1]
        scores[reached] = self.signals_of(request.dislikes, reached) @ self.weights
        return scores

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        if not (signed := events.with_dislikes):
            return None
        size = events.catalogue_size
        against = np.bincount(signed.items[signed.disliked], minlength=size + 1)
        usual = np.bincount(signed.items, minlength=size + 1) * signed.disliked.mean()
        lifts = np.log((against + _SMOOTHING) / (usual + _SMOOTHING), dtype=np.float32)
        chosen, disliked = (_near_dislikes(signed, kind, size) for kind in (signed.wanted, signed.disliked))
        return cls(lifts, chosen, disliked, np.zeros(2 + len(_TABLES) * len(SPANS), np.float32))

    def save(self) -> Saved:
        tables = prefixed("chosen", self.chosen._asdict()) | prefixed("disliked", self.disliked._asdict())
        return Saved({}, {"lifts": self.lifts, "weights": self.weights, **tables})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        require_kinds(saved.arrays, dict.fromkeys(("lifts", "weights"), (np.float32, 1)))
        lifts, weights = saved.arrays["lifts"].copy(), saved.arrays["weights"].copy()
        chosen, disliked = (Neighbours.load(under(name, saved.arrays), len(lifts) - 1) for name in _TABLES)
        found = cls(lifts, chosen, disliked, weights)
        shaped = 1 < len(lifts) <= len(vocabulary) + 1 and len(weights) == len(found.signals)
        if not (shaped and np.isfinite(lifts.sum() + weights.sum())):
            raise ValueError("its dislikes are damaged")
        return found

    def _read(
        self, out: np.ndarray, column: int, signed: np.ndarray, ends: np.ndarray, *candidates: np.ndarray
    ) -> None:
        only_dislikes = _read_own(out, column, self.lifts, signed, ends, *candidates)
        if len(signed):
            self.chosen.read(out, column + 2, only_dislikes, ends, *candidates)
            self.disliked.read(out, column + 2 + len(SPANS), only_dislikes, ends, *candidates)


def _near_dislikes(events: SignedEvents, kind: np.ndarray, size: int) -> Neighbours:
    """For each item, the items of the events of one `kind` that lie near its dislikes."""
    # A dislike counts as another item, in the upper half of a catalogue of twice the size.
    doubled = events.items + size * events.disliked
    table = Neighbours.of(doubled, events.offsets, kind, 2 * size, KEPT_NEIGHBOURS, RANGES["around"])
    sources, rows = table.sources() - size, table.rows % size
    kept = (sources >= 0) & (sources != rows)
    offsets = offsets_of(np.bincount(sources[kept], minlength=size))
    return Neighbours.frozen(offsets, rows[kept], table.strengths[kept])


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
