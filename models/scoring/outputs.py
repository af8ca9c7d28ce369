"""What a head's logits stand for. A task names one of these when it trains a version."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import ClassVar

import numpy as np

from ..events import MAX_AMOUNT
from ..signals.source import Candidates

MOST_LOG_AMOUNT = 10.0  # in a value's unit


@dataclass(frozen=True)
class Choices:
    """One logit, which orders the items by how likely each is to be chosen.

    Beside it, the network tells how likely each action is, given that the user chooses the item.
    """

    actions: tuple[str, ...] = ()
    logits: ClassVar[int] = 1
    needs_history: ClassVar[bool] = True  # the head has met no request without one
    values: ClassVar[tuple[str, ...]] = ()

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def probabilities(self, logits: np.ndarray, batch: Candidates) -> np.ndarray:
        """[C, actions]."""
        # Copied once for the batch. A copy for each reply would let go of Python's lock each time.
        probabilities = np.ascontiguousarray(batch.network[:, 2:])
        if self.actions and not probabilities.max(initial=0) < 2:  # the reply's writer trusts that
            raise FloatingPointError("the model gave a probability that is not a number")
        return probabilities

    def log_chances(self, scores: np.ndarray) -> np.ndarray:
        """The log of each item's chance of being chosen, which the actions' probabilities take as given."""
        return scores


@dataclass(frozen=True)
class Labels:
    """For an item that is shown, a logit for each label, or the log of a value's amount in its unit.

    The first is the score.
    """

    actions: tuple[str, ...]
    units: tuple[float, ...] = ()  # of each; 0 for one that is no value
    needs_history: ClassVar[bool] = False

    @property
    def logits(self) -> int:
        return len(self.actions)

    def probabilities(self, logits: np.ndarray, batch: Candidates) -> np.ndarray:
        """[C, actions]: a label's chance, or a value's expected amount."""
        found = 0.5 + 0.5 * np.tanh(logits / 2)
        if self.values:
            found = np.where(
                self.units,
                np.multiply(self.units, np.exp(logits.clip(max=MOST_LOG_AMOUNT))).clip(max=MAX_AMOUNT),
                found,
            )
        return found.astype(np.float32)

    def scores(self, logits: np.ndarray, column: int = 0) -> np.ndarray:
        """A label's logit, or the log of a value's expected amount."""
        unit = self.units[column] if self.values else 0
        return logits[:, column].clip(max=MOST_LOG_AMOUNT) + math.log(unit) if unit else logits[:, column]

    @cached_property
    def values(self) -> tuple[str, ...]:
        """The names among `actions` that are amounts."""
        return tuple(compress(self.actions, self.units))

    def log_chances(self, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores)


Outputs = Choices | Labels
OUTPUTS = {"choices": Choices, "labels": Labels}  # by the name that is stored
