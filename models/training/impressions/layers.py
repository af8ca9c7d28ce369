"""Fitting the head's small network, and with it the exposure."""

import copy
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ...scoring.head import LIMIT, Layers
from ...threads import one_thread
from .objective import Exposure, Rows, loss_of

_WIDTHS = 64, 32
_RATE, _EXPOSURE_RATE, _DECAY = 5e-3, 2e-2, 0.2
_SHRINK = 0.05 * _RATE  # of the first layer's weights in each step: most signals say nothing
_MOST_EPOCHS, _PATIENCE = 40, 3
_STEPS_AN_EPOCH, _STEPS_AN_AVERAGE = 200, 4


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
        self.standard = torch.tensor(np.stack([sample.mean(0), factors]), dtype=torch.float32)
        self.first, self.second = nn.Linear(len(spread), _WIDTHS[0]), nn.Linear(*_WIDTHS)
        self.readout, self.exposure = nn.Linear(_WIDTHS[1], rows.outcomes.shape[1]), Exposure(rows)
        self.readout.bias.data = torch.from_numpy(rows.outcomes.mean(0)).logit(1e-4)

    def forward(self, rows: Rows) -> Tensor:
        """The loss [labels]."""
        x = (torch.from_numpy(rows.signals) - self.standard[0]).mul_(self.standard[1]).clamp_(-LIMIT, LIMIT)
        logits = self.readout(self.second(self.first(x).relu()).relu()) + self.exposure(rows)
        return loss_of(logits, torch.from_numpy(rows.outcomes), torch.from_numpy(rows.slates))

    def fitted(self, epochs: int) -> Fitted:
        matrices = (
            torch.cat([x.weight, x.bias[:, None]], 1) for x in (self.first, self.second, self.readout)
        )
        layers = Layers(self.standard.numpy(), *(matrix.detach().numpy() for matrix in matrices))
        return Fitted(layers, copy.deepcopy(self.exposure).requires_grad_(False), epochs)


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
    own = [x for name, x in model.named_parameters() if not name.startswith("exposure")]
    groups = {"params": own}, {"params": model.exposure.parameters(), "lr": _EXPOSURE_RATE, "weight_decay": 0}
    optimizer = torch.optim.AdamW(groups, _RATE, weight_decay=_DECAY, fused=True)
    # The weights are averaged over about an epoch, which gains much of what an ensemble would.
    kept = 1 - 1 / max(steps / _STEPS_AN_AVERAGE, 2)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(kept))
    best, least, epochs = model.fitted(0), np.inf, epochs or _MOST_EPOCHS
    for epoch in range(1, epochs + 1):
        for step, chosen in enumerate(np.array_split(random.permutation(slates), steps)):
            optimizer.zero_grad()
            model(rows.take(chosen)).sum().backward()
            optimizer.step()
            model.first.weight.data = functional.softshrink(model.first.weight.data, _SHRINK)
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
