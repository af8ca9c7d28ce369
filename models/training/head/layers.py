"""Fitting the head's small network, and with it the exposure."""

import copy
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ...scoring.head import LIMIT, Head, Layers
from ...threads import one_thread
from ..likelihood import most_likely
from .objective import FEW_LABELS, Exposure, Rows
from .stack import Stack

_RATE, _EXPOSURE_RATE, _DECAY = 5e-3, 2e-2, 0.2
_SHRINK = 0.05 * _RATE  # of the first layer's weights in each step: most signals say nothing
_MOST_EPOCHS, _PATIENCE = 40, 3
_LINEAR_PULL, _LEAST_NATS = 300.0, 5.0
_STEPS_AN_EPOCH, _STEPS_AN_AVERAGE = 200, 4
_TUNING_RATE, _TUNING_EXPOSURE_RATE, _TUNING_STEP_ROWS, _TUNING_EXPOSURE_STEPS = 2e-4, 0.05, 512, 100


class Fitted(NamedTuple):
    layers: Layers
    exposure: Exposure
    epochs: int


class _Model(nn.Module):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        sample = rows.signals[:: len(rows.signals) // 100_000 + 1].astype(np.float64)
        spread = sample.std(0)
        factors = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
        standard = torch.tensor(np.stack([sample.mean(0), factors]), dtype=torch.float32)
        self.stack, self.exposure = Stack(standard, rows.outcomes.shape[1]), Exposure(rows)
        self.stack.readout.bias.data = rows.usual_logits()

    def start_linear(self, rows: Rows) -> None:
        """At the best linear model, which few labels can improve on only a little."""
        standard = ((torch.from_numpy(rows.signals) - self.stack.standard[0]) * self.stack.standard[1]).clamp(
            -LIMIT, LIMIT
        )
        usual = self.stack.readout.bias.detach()

        def nats(weights: Tensor) -> Tensor:
            return len(standard) * rows.loss(standard @ weights.T + usual)

        self.stack.start_as(most_likely(nats, torch.zeros(len(usual), standard.shape[1]), _LINEAR_PULL))

    def forward(self, rows: Rows) -> Tensor:
        """The loss [labels]."""
        return rows.loss(self.stack(torch.from_numpy(rows.signals)) + self.exposure(rows))

    def fitted(self, epochs: int) -> Fitted:
        return Fitted(self.stack.layers(), copy.deepcopy(self.exposure).requires_grad_(False), epochs)


@one_thread()  # a step is too small to share out
def fit_layers(
    rows: Rows, held_out: Rows | None, epochs: int | None, seed: int, advance: Callable[[float], None]
) -> Fitted:
    """It stops early if there are held-out rows."""
    torch.manual_seed(seed)
    model, random, slates = _Model(rows), np.random.default_rng(seed), len(rows.sizes)
    steps = min(
        slates, len(rows.signals) // int(np.clip(len(rows.signals) // _STEPS_AN_EPOCH, 64, 1_024)) + 1
    )
    if is_small := rows.outcomes[:, 0].sum() < FEW_LABELS:
        model.start_linear(rows)
    first = model.stack.first
    exposure = {"params": model.exposure.parameters(), "lr": _EXPOSURE_RATE, "weight_decay": 0}
    groups = {"params": model.stack.parameters()}, exposure
    optimizer = torch.optim.AdamW(groups, _RATE, weight_decay=_DECAY, fused=True)
    # The weights are averaged over about an epoch, which gains much of what an ensemble would.
    kept = 1 - 1 / max(steps / _STEPS_AN_AVERAGE, 2)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(kept))
    best, least, epochs = model.fitted(0), np.inf, _MOST_EPOCHS if epochs is None else epochs
    if is_small and held_out:  # layers must then beat the linear start by more than chance would
        least = model(held_out).sum().item() - _LEAST_NATS / len(held_out.signals)
    for epoch in range(1, epochs + 1):
        for step, chosen in enumerate(np.array_split(random.permutation(slates), steps)):
            optimizer.zero_grad()
            model(rows.take(chosen)).sum().backward()
            optimizer.step()
            first.weight.data = functional.softshrink(first.weight.data, _SHRINK)
            if (steps - 1 - step) % _STEPS_AN_AVERAGE == 0:
                average.update_parameters(model)
        advance(epoch / epochs)
        with torch.no_grad():
            loss = average(held_out).sum().item() if held_out else -epoch
        if loss < least:
            best, least = cast(_Model, average.module).fitted(epoch), loss
        elif epoch - best.epochs >= _PATIENCE:
            break
    return best


@one_thread()
def tune_layers(head: Head, rows: Rows, seed: int) -> Head:
    """A finished head, after its layers have made one pass over new rows. Its trees stay as they are."""
    if not len(head.layers.first):
        return head._replace(linear=head.linear.copy())
    random, slates = np.random.default_rng(seed), len(rows.sizes)
    steps = min(slates, len(rows.signals) // _TUNING_STEP_ROWS + 1)
    stack, exposure, rest = Stack.of(head.layers), Exposure(rows), head._replace(layers=Layers())
    # The head was calibrated after it was fitted, which is no mistake for the layers to mend.
    stretch = torch.ones(len(head.linear), requires_grad=True)

    def descend(optimizer: torch.optim.Optimizer, some: Rows, logits: Tensor) -> None:
        optimizer.zero_grad()
        some.loss(stretch * logits + exposure(some)).sum().backward()
        optimizer.step()

    optimizer = torch.optim.Adam([stretch, *exposure.parameters()], _TUNING_EXPOSURE_RATE)
    sample = rows.take(random.permutation(slates)[: max(1, 40 * slates // steps)])
    before = torch.from_numpy(head.logits(sample.signals)).float()
    for _ in range(_TUNING_EXPOSURE_STEPS):
        descend(optimizer, sample, before)
    optimizer = torch.optim.Adam(stack.parameters(), _TUNING_RATE)
    for some in map(rows.take, np.array_split(random.permutation(slates), steps)):
        others = torch.from_numpy(rest.logits(some.signals)).float()
        descend(optimizer, some, stack(torch.from_numpy(some.signals)) + others)
    return Head(head.linear.copy(), stack.layers(), head.trees)
