"""Giving some places of a list to items of which too little is known to judge them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..strings import Strings

ENOUGH_EVIDENCE = 8.0  # labels that an average item would have had from its shows; or with no shows, events
_DOUBT = 1.5  # how far, in logits, an item with no evidence may be from its score


class Exploration(NamedTuple):
    share: float
    seed: int
    evidence: Callable[[np.ndarray, Strings | None], np.ndarray]  # of the items with these rows and ids

    def reordered(
        self, order: np.ndarray, scores: np.ndarray, evidence: np.ndarray, places: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The order with the explored items moved into the first so many places, and those items.

        They are the best by Thompson sampling: each draws a score that it could have.
        """
        random = np.random.default_rng(self.seed)
        count = min(places, int(self.share * places + random.random()))
        others = order[places - count :]
        unknown = others[evidence[others] < ENOUGH_EVIDENCE]
        drawn = scores[unknown] + _DOUBT * np.abs(random.normal(size=len(unknown))) / np.sqrt(
            1 + evidence[unknown]
        )
        explored = unknown[np.argsort(-drawn, kind="stable")[:count]]
        slots = np.sort(random.permutation(places)[: len(explored)])
        return np.insert(order[~np.isin(order, explored)], slots - np.arange(len(slots)), explored), explored
