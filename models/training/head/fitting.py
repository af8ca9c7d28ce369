"""The head's layers and trees together: fitted, fitted again on more rows, and joined into one head."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ...scoring.head import Head, Layers
from ..options import TrainOptions
from ..progress import Progress
from .layers import Fitted, fit_layers
from .mixing import LAYERS, NETWORK, PARTS, TREES, calibrate
from .objective import Rows
from .trees import Node, as_arrays, fit_trees


class Parts(NamedTuple):
    fitted: Fitted
    forests: list[list[Node]]  # for each label
    network_signals: int  # how many of the first signals are the network's

    @staticmethod
    def fit(
        rows: Rows, held_out: Rows, network_signals: int, options: TrainOptions, progress: Progress
    ) -> Parts:
        advance = partial(progress, "Fitting the head's layers")
        fitted = fit_layers(rows, held_out, options.epochs, options.seed, advance)
        advance = partial(progress, "Fitting the head's trees")
        forests = fit_trees(rows, held_out, _start(rows, fitted), network_signals, options.seed, advance)
        return Parts(fitted, forests, network_signals)

    def refit(
        self, rows: Rows, network_signals: int, weights: np.ndarray, seed: int, progress: Progress
    ) -> Parts:
        """For as long as the first fit ran, and without the trees that have no weight."""
        advance = partial(progress, "Learning the held-out rows")
        fitted = fit_layers(rows, None, self.fitted.epochs, seed, advance)
        rounds = [len(x) if weight else 0 for x, weight in zip(self.forests, weights[:, TREES], strict=True)]
        forests = fit_trees(rows, rounds, _start(rows, fitted), network_signals, seed, advance)
        return Parts(fitted, forests, network_signals)

    def head(self, weights: np.ndarray) -> Head:
        """weights: [labels, PARTS]. It has no bias yet."""
        layers = self.fitted.layers
        linear = np.zeros((len(weights), layers.first.shape[1]), np.float32)
        linear[:, : self.network_signals] = weights[:, NETWORK][:, : self.network_signals]
        layers = layers._replace(readout=(layers.readout * weights[:, [LAYERS]]).astype(np.float32))
        trees = as_arrays(self.forests, weights[:, TREES].tolist(), self.network_signals)
        return Head(linear, layers if weights[:, LAYERS].any() else Layers(), trees)

    def alone(self, part: int, rows: Rows) -> np.ndarray:
        """That part's logits [R, labels]."""
        weights = np.eye(len(PARTS))[[part] * len(self.forests)]
        return self.head(weights).logits(rows.signals).astype(np.float32)

    def calibrated(self, weights: np.ndarray, newest: Rows) -> Head:
        """With the bias that predicts as many labels as the newest rows had."""
        head = self.head(weights)
        head.linear[:, -1] = calibrate(head.logits(newest.signals), newest, stretch=False)[1]
        return head


def _start(learned: Rows, fitted: Fitted) -> Callable[[Rows], torch.Tensor]:
    """The trees start from the usual rate and the exposure."""
    usual = learned.usual_logits()
    return lambda rows: usual + fitted.exposure(rows)
