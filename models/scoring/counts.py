"""What a version counted in its log, and the weights that blend that with the network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined
from ..signals.counters.boundary import Boundary
from ..signals.counters.layout import Layout
from ..signals.neighbours import CHANNELS, Neighbours
from ..signals.popularity import Popularity
from .head import Head


@dataclass(frozen=True)
class Blend:
    """score = dot * u.v + term * t + sum of weights * log(1 + evidence / floors) + the item's prior."""

    dot: float = 1.0
    term: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(CHANNELS)
    floors: tuple[float, ...] = (0.05, 0.05, 0.5, 1.0)
    popularity: float = 0.0  # the prior's weights on the logs of an item's counts: of all events,
    trend: float = 0.0  # and of the newest ones
    newcomer: float = 0.0  # the prior of an item that comes after training, for which nothing was counted

    def head(self) -> Head:
        """Over the columns of `signals`."""
        return Head(np.array([[self.dot, self.term, *self.weights, 1, 0]], np.float32))

    def signals(
        self, parts: np.ndarray, evidence: np.ndarray, prior: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """[C, 7] for `rows`, from the network's parts [C, 2 + actions] and the evidence [C, CHANNELS]."""
        signals = np.empty((len(rows), 3 + len(CHANNELS)), np.float32)
        floors = np.array(self.floors, np.float64)
        if not _gather(signals, parts, evidence, floors, prior, float(self.newcomer), rows):
            raise FloatingPointError("the model gave a probability that is not a number")
        return signals

    def boost(self, evidence: np.ndarray) -> np.ndarray:
        """The evidence's share of the scores: [C] from [C, CHANNELS]."""
        return _boost(evidence, np.array((self.weights, self.floors), np.float64))


@inlined
def _curved(evidence: float, floor: float) -> float:
    return math.log(1 + evidence / floor) if evidence else 0.0


@cached_jit
def _boost(evidence: np.ndarray, curves: np.ndarray) -> np.ndarray:
    boosts = np.zeros(len(evidence))
    for index in range(len(evidence)):
        for channel in range(evidence.shape[1]):
            boosts[index] += curves[0, channel] * _curved(evidence[index, channel], curves[1, channel])
    return boosts


@cached_jit
def _gather(signals: Any, parts: Any, evidence: Any, floors: Any, prior: Any, new: float, rows: Any) -> bool:
    """Whether the actions' probabilities are sane. The reply's writer trusts that."""
    sane = True
    for index in range(len(rows)):
        signals[index, 0], signals[index, 1] = parts[index, 0], parts[index, 1]
        signals[index, -1] = prior[rows[index]] if rows[index] < len(prior) else new
        for channel in range(len(floors)):
            signals[index, 2 + channel] = _curved(evidence[index, channel], floors[channel])
        for action in range(2, parts.shape[1]):
            sane &= 0 <= parts[index, action] < 2
    return sane


class Counts(NamedTuple):
    popularity: Popularity
    action_shares: np.ndarray  # [predicted actions], for a user with no history
    neighbours: Neighbours
    prior: np.ndarray  # [items] float32; minus infinity hides an item from the catalogue
    blend: Blend


class Live(NamedTuple):
    """What an impression version has beside those."""

    layout: Layout
    snapshot: Mapping[str, np.ndarray]  # the counters' contents at the end of the log
    boundary: Boundary
    head: Head
    networked: np.ndarray  # [items] bool: those that the network knows; none if it was left out
    token: str  # tells this version from every other
