"""The head's small network as a PyTorch module, for whichever loss trains it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from ...scoring.head import LIMIT, Layers

_WIDTHS = 64, 32


class Stack(nn.Module):
    def __init__(self, standard: Tensor, outputs: int, widths: tuple[int, int] = _WIDTHS) -> None:
        """standard: [2, signals], each signal's mean, and one over its deviation."""
        super().__init__()
        self.standard = standard
        self.first, self.second = nn.Linear(standard.shape[1], widths[0]), nn.Linear(*widths)
        self.readout = nn.Linear(widths[1], outputs)

    @staticmethod
    def of(layers: Layers) -> Stack:
        stack = Stack(
            torch.tensor(layers.standard), len(layers.readout), (len(layers.first), len(layers.second))
        )
        for linear, matrix in zip(
            stack.children(), (layers.first, layers.second, layers.readout), strict=True
        ):
            linear.load_state_dict(
                {"weight": torch.tensor(matrix[:, :-1]), "bias": torch.tensor(matrix[:, -1])}
            )
        return stack

    @torch.no_grad()
    def start_as(self, weights: Tensor) -> None:
        """Be linear, with these weights [outputs, signals]: x is relu(x) - relu(-x)."""
        identity, units = torch.eye(len(weights)), 2 * len(weights)
        self.first.weight[:units], self.first.bias[:units] = torch.cat([weights, -weights]), 0
        self.second.weight[:units], self.second.bias[:units] = torch.eye(units, self.second.in_features), 0
        self.readout.weight.zero_()[:, :units] = torch.cat([identity, -identity], 1)

    def forward(self, signals: Tensor) -> Tensor:
        return self.of_standard((signals - self.standard[0]).mul_(self.standard[1]))

    def of_standard(self, standard: Tensor) -> Tensor:
        """The logits [..., outputs] of signals that are standardised already."""
        return self.readout(self.second(self.first(standard.clamp(-LIMIT, LIMIT)).relu()).relu())

    def layers(self) -> Layers:
        return Layers(self.standard.numpy(), *map(_with_bias, (self.first, self.second, self.readout)))


def _with_bias(linear: nn.Linear) -> np.ndarray:
    return torch.cat([linear.weight, linear.bias[:, None]], 1).detach().numpy()
