"""Leaving out the sources that a fitted head can do without."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...scoring.head import Head
from .objective import POINTWISE, Rows

_LEAST_GAIN = 2e-4  # in nats for each row. Below it, a source is not worth its time in serving
_BATCHES = 20  # their spread gives a standard error


def earning_sources(
    head: Head, exposure: Tensor, rows: Rows, optional: Mapping[str, slice]
) -> tuple[list[str], dict[str, float]]:
    """Those that stay, and the nats that a row loses when each one's signals are held at their medians.

    Sources say much the same, so each may seem needless beside the others. They go one at a time, weakest
    first, and only while all that have gone surely lose little together. Few rows cannot show that.
    """
    medians = np.median(rows.signals, 0)
    # With slates of one, the weak pointwise term is the whole likelihood.
    scale = 1 / POINTWISE if len(rows.sizes) == len(rows.outcomes) else 1
    batches = np.array_split(np.arange(len(rows.sizes)), min(_BATCHES, len(rows.sizes)))

    def losses_without(names: list[str]) -> np.ndarray:
        """The loss of each batch of slates, with these sources' signals held at their medians."""
        signals = rows.signals.copy()
        for name in names:
            signals[:, optional[name]] = medians[optional[name]]
        scored = rows._replace(signals=(torch.from_numpy(head.logits(signals)).float() + exposure).numpy())
        parts = (scored.between(slates[0], slates[-1] + 1) for slates in batches)
        return scale * np.array([x.loss(torch.from_numpy(x.signals)).sum() for x in parts])

    whole, gone = losses_without([]), []
    worth = {name: float((losses_without([name]) - whole).mean()) for name in optional}
    for name in sorted(optional, key=worth.__getitem__):
        lost = losses_without([*gone, name]) - whole
        if worth[name] < _LEAST_GAIN and lost.mean() + lost.std() / len(lost) ** 0.5 < _LEAST_GAIN * (
            2 + len(gone)
        ):
            gone.append(name)
    return [name for name in optional if name not in gone], worth
