"""How far to trust each part of the head, as judged on rows that none of them has seen."""

import numpy as np
import torch
from torch import Tensor

from ..likelihood import most_likely
from .objective import FEW_LABELS, POINTWISE, Rows, pointwise_losses

PARTS = "layers", "trees", "dot", "term"
LAYERS, TREES, NETWORK = 0, 1, slice(2, 4)
_FIRST_GUESS = 0.5, 0.5, 0.0, 0.0
_LEAST_WEIGHT = 0.05
_LEAST_NATS = 5.0  # for the network to count by itself, beside what the layers make of it
# In nats. The layers and the trees say much the same, so few rows would weigh them by chance.
_EVENNESS = 50


def fit_mix(parts: np.ndarray, exposure: Tensor, rows: Rows, labels: float) -> np.ndarray:
    """The weights [labels, PARTS]. parts: [R, labels, PARTS]. labels: how many the parts have learned from.

    The layers or the trees get no weight where they would get very little.
    """
    of_trees = min(1.0, labels / FEW_LABELS) ** 2  # the weight that they are drawn to, beside the layers'
    outcomes, centred, usual = rows.outcomes, torch.from_numpy(parts - parts.mean(0)), rows.usual_logits()
    offsets = exposure - exposure.mean(0) + usual
    # With slates of one, the weak pointwise term is the whole likelihood.
    scale = len(outcomes) / (POINTWISE if len(rows.sizes) == len(outcomes) else 1)

    def losses(fitted: Tensor) -> Tensor:
        logits = (centred * fitted[:, :-1] * used).sum(2) + fitted[:, -1] + offsets
        return scale * rows.loss(logits)

    def penalised(fitted: Tensor) -> Tensor:
        uneven = (of_trees * fitted[:, LAYERS] - fitted[:, TREES]).square() * used[:, : NETWORK.start].prod(1)
        return losses(fitted) + _EVENNESS * uneven

    used, guess = torch.ones(centred.shape[1:]), torch.tensor([*_FIRST_GUESS, 0]).repeat(len(usual), 1)
    with_network = most_likely(penalised, guess)
    least = losses(with_network)
    used[:, NETWORK] = 0
    gains = losses(most_likely(penalised, guess)) - least
    used[:, NETWORK] = (gains >= _LEAST_NATS)[:, None] & (with_network[:, NETWORK] > 0)
    fitted = most_likely(penalised, guess)
    if (slight := fitted[:, : NETWORK.start] < _LEAST_WEIGHT).any():
        used[:, : NETWORK.start] = ~slight
        fitted = most_likely(penalised, guess)
    return (fitted[:, :-1] * used).numpy()


def calibrate(logits: np.ndarray, rows: Rows, *, stretch: bool) -> tuple[np.ndarray, np.ndarray]:
    """The factor, never negative, and the bias [labels] that make logits [R, labels] true on average."""
    mean, truth = logits.mean(0), torch.from_numpy(rows.outcomes).double()
    centred, usual = torch.from_numpy(logits - mean), rows.usual_logits().double()

    def losses(fitted: Tensor) -> Tensor:
        found = centred * (fitted[0] * stretch).exp() + fitted[1]
        return pointwise_losses(found, truth, rows.is_value).sum()

    log_factor, bias = most_likely(losses, torch.stack([0 * usual, usual])).numpy()
    return np.exp(log_factor), bias - mean * np.exp(log_factor)
