"""The first stage: a linear score that is cheap enough for the whole catalogue, and the counts behind it."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined
from .neighbours import CHANNELS, Neighbours
from .popularity import Popularity


@dataclass(frozen=True)
class Blend:
    """score = dot * u.v + term * t + sum of weights * log(1 + evidence / floors) + the item's prior.

    Without the term, it draws the shortlist. It is the whole head of a version that learned no other.
    """

    dot: float = 1.0
    term: float = 0.0
    weights: tuple[float, ...] = (0.0,) * len(CHANNELS)
    floors: tuple[float, ...] = (0.05, 0.05, 0.5, 1.0)
    popularity: float = 0.0  # the prior's weights on the logs of an item's counts: of all events,
    trend: float = 0.0  # and of the newest ones
    newcomer: float = 0.0  # the prior of an item that comes after training, for which nothing was counted

    def boost(self, evidence: np.ndarray) -> np.ndarray:
        """The evidence's share of the scores: [C] from [C, CHANNELS]."""
        return _boost(evidence, np.array((self.weights, self.floors), np.float64))

    def check(self) -> None:
        dot, term, weights, floors, *priors = astuple(self)
        numbers = np.array([dot, term, *weights, *floors, *priors])
        shaped = len(weights) == len(floors) == len(CHANNELS)
        if not shaped or numbers.dtype.kind not in "fi" or min(floors) <= 0:
            raise ValueError("its blend is damaged")
        if not np.isfinite(numbers).all():
            raise ValueError("some weights are NaN or infinite")


class Retriever(NamedTuple):
    popularity: Popularity
    action_shares: np.ndarray  # [predicted actions], for a user with no history
    neighbours: Neighbours
    prior: np.ndarray  # [items] float32; minus infinity hides an item from the catalogue
    blend: Blend


@inlined
def log_evidence(evidence: float, floor: float) -> float:
    return math.log(1 + evidence / floor) if evidence else 0.0


@cached_jit
def _boost(evidence: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """curves: [2, CHANNELS], the weights and the floors."""
    boosts = np.zeros(len(evidence))
    for index in range(len(evidence)):
        for channel in range(evidence.shape[1]):
            boosts[index] += curves[0, channel] * log_evidence(evidence[index, channel], curves[1, channel])
    return boosts
