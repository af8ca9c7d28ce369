"""What a head's logits stand for. A task names one of these when it trains a version."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..signals.source import Candidates


@dataclass(frozen=True)
class Choices:
    """One logit, which orders the items by how likely each is to be chosen.

    Beside it, the network tells how likely each action is, given that the user chooses the item.
    """

    actions: tuple[str, ...] = ()
    logits: ClassVar[int] = 1
    needs_history: ClassVar[bool] = True  # the head has met no request without one

    def probabilities(self, logits: np.ndarray, batch: Candidates) -> np.ndarray:
        """[C, actions]."""
        probabilities = batch.network[:, 2:]
        if self.actions and not probabilities.max(initial=0) < 2:  # the reply's writer trusts that
            raise FloatingPointError("the model gave a probability that is not a number")
        return probabilities

    def log_chances(self, scores: np.ndarray) -> np.ndarray:
        """Of what the actions' probabilities take as given."""
        return scores


@dataclass(frozen=True)
class Labels:
    """A logit for each label of an item that is shown. The first is the score."""

    actions: tuple[str, ...]
    needs_history: ClassVar[bool] = False

    @property
    def logits(self) -> int:
        return len(self.actions)

    def probabilities(self, logits: np.ndarray, batch: Candidates) -> np.ndarray:
        return (0.5 + 0.5 * np.tanh(logits / 2)).astype(np.float32)

    def log_chances(self, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores)


Outputs = Choices | Labels
OUTPUTS = {"choices": Choices, "labels": Labels}  # by the name that is stored
