"""The counted half of a ranker, and the weights that blend it with the network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .batch import Query
from .neighbours import CHANNELS, Neighbours


@dataclass(frozen=True)
class Blend:
    """score = dot * u.v + term * t + sum of weights * log(1 + evidence / floors) + the item's prior."""

    dot: float = 1.0
    term: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(CHANNELS)
    floors: tuple[float, ...] = (0.05, 0.05, 0.5, 1.0)
    popularity: float = 0.0  # the prior's weights on the logs of an item's counts: of all events,
    trend: float = 0.0  # and of the newest ones

    def scores(self, parts: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """[C] without the prior, from the network's parts [C, 2 or more] and the evidence [C, CHANNELS]."""
        return self.dot * parts[:, 0] + self.term * parts[:, 1] + self.boost(evidence)

    def boost(self, evidence: np.ndarray) -> np.ndarray:
        """[C] from [C, CHANNELS]; zero where there is no evidence."""
        return np.log1p(evidence / np.array(self.floors, np.float32)) @ np.array(self.weights, np.float32)


class Popularity:
    """The ranking for a user with no history: the log of each item's share of all events."""

    def __init__(self, counts: np.ndarray, order: np.ndarray | None = None) -> None:
        """counts: [items]. order: the rows from most to least frequent, if already known."""
        self.counts = counts
        self.order = np.argsort(-counts, kind="stable") if order is None else order
        self._total = counts.sum(dtype=np.float64) + len(counts)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return np.log((self.counts[rows] + 1) / self._total)

    def shortlist(self, query: Query) -> np.ndarray:
        head = self.order[: query.shortlist + len(query.excluded)].astype(np.int64)
        return head[~np.isin(head, query.excluded)][: query.shortlist]


class Counts(NamedTuple):
    popularity: Popularity
    action_shares: np.ndarray  # [predicted actions], for a user with no history
    neighbours: Neighbours
    prior: np.ndarray  # [items] float32; minus infinity hides an item from the catalogue
    blend: Blend
