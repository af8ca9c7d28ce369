"""The counted half of a ranker, and the weights that blend it with the network."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit
from ..signals.neighbours import CHANNELS, Neighbours
from ..signals.popularity import Popularity

_SANE_SCORE = 1e9


@dataclass(frozen=True)
class Blend:
    """score = dot * u.v + term * t + sum of weights * log(1 + evidence / floors) + the item's prior."""

    dot: float = 1.0
    term: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(CHANNELS)
    floors: tuple[float, ...] = (0.05, 0.05, 0.5, 1.0)
    popularity: float = 0.0  # the prior's weights on the logs of an item's counts: of all events,
    trend: float = 0.0  # and of the newest ones

    def scores(
        self, parts: np.ndarray, evidence: np.ndarray, prior: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """For `rows` [C], from the network's parts [C, 2 + actions] and the evidence [C, CHANNELS]."""
        scores = self.boost(evidence)
        if not _add_parts(scores, parts, prior, rows, float(self.dot), float(self.term)):
            raise FloatingPointError("the model gave a score that is huge or not a number")
        return scores

    def boost(self, evidence: np.ndarray) -> np.ndarray:
        """[C] from [C, CHANNELS]; zero where there is no evidence."""
        return _boost(evidence, np.array((self.weights, self.floors), np.float64))


@partial(cached_jit, error_model="numpy")
def _boost(evidence: np.ndarray, curves: np.ndarray) -> np.ndarray:
    boosts = np.zeros(len(evidence))
    for channel in range(evidence.shape[1]):
        weight, floor = curves[0, channel], curves[1, channel]
        for index in range(len(evidence) if weight else 0):
            if evidence[index, channel]:
                boosts[index] += weight * math.log(1 + evidence[index, channel] / floor)
    return boosts


@cached_jit
def _add_parts(scores: Any, parts: Any, prior: Any, rows: Any, dot: float, term: float) -> bool:
    """Whether every number is sane. The reply's writer trusts that."""
    sane = True
    for index in range(len(scores)):
        scores[index] += dot * parts[index, 0] + term * parts[index, 1] + prior[rows[index]]
        sane &= abs(scores[index]) < _SANE_SCORE
        for action in range(2, parts.shape[1]):
            sane &= 0 <= parts[index, action] < 2
    return sane


class Counts(NamedTuple):
    popularity: Popularity
    action_shares: np.ndarray  # [predicted actions], for a user with no history
    neighbours: Neighbours
    prior: np.ndarray  # [items] float32; minus infinity hides an item from the catalogue
    blend: Blend
