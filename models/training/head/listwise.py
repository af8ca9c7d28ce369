"""Fitting the learned head, listwise, and leaving out the parts that earn nothing."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...scoring.head import Head, Layers
from ...scoring.stages import blend_as_head
from ...signals.retriever import Blend
from ...signals.sources.network import TERM
from ...threads import one_thread
from .objective import Rows
from .shortlists import Shortlists
from .stack import Stack
from .trees import as_arrays, fit_trees

_PULL, _NEWTON_STEPS = 6.0, 12
# To stay, a part must gain more than chance would, and enough on each list to be worth its time in serving.
# The candidate-aware term and the trees are the dear ones.
_LEAST_NATS, _LEAST_GAIN, _LEAST_GAIN_IF_DEAR = 4.0, 0.002, 0.006
_LISTS_FOR_LAYERS = 1_000
_RATE, _EPOCHS, _STEP_LISTS = 0.02, 8, 32
_MOST_DECAY, _LEAST_DECAY = 3.0, 0.4


class Fitted(NamedTuple):
    head: Head
    sources: list[str]  # those that it reads
    with_term: bool
    worth: dict[str, float]  # for the term and each source, the nats that a list loses without it
    lists: Shortlists  # with the signals that it reads


def fit_head(lists: Shortlists, blend: Blend, optional: Mapping[str, slice], seed: int) -> Fitted:
    """The signals start with the blend's. `optional` has the columns of the sources that may be left out."""
    present = lists.signals[lists.absent == 0]
    mean, spread = present.mean(0), present.std(0, correction=0)
    factors = torch.where(spread > 1e-6, 1 / spread, 0)
    standard = lists._replace(signals=(lists.signals - mean) * factors)
    blended = torch.zeros_like(mean)
    guess = torch.from_numpy(blend_as_head(blend).linear[0, :-1])
    blended[: len(guess)] = guess

    columns = {name: list(range(own.start, own.stop)) for name, own in optional.items()}
    groups = ({"term": [TERM]} if blend.term else {}) | columns
    weights, worth, kept = _earning(standard, blended * spread, groups)
    dropped = {at for name in optional if name not in kept for at in columns[name]}
    read = [at for at in range(len(mean)) if at not in dropped]
    if "term" not in kept:
        factors[TERM] = blended[TERM] = standard.signals[..., TERM] = 0
    weights, layers = weights[read], Layers()
    if len(lists.chosen) >= _LISTS_FOR_LAYERS:
        scaling = torch.stack([mean, factors])[:, read]
        weights, layers = _with_layers(
            standard._replace(signals=standard.signals[..., read]), weights, scaling, seed
        )
    # A signal that never varied keeps the blend's weight.
    linear = torch.where(factors[read] > 0, weights * factors[read], blended[read])
    head = Head(np.append(linear.numpy(), np.float32(0))[None], layers)
    lists = lists._replace(signals=lists.signals[..., read])
    head.linear[0, -1] = -(lists.scores(head) + lists.absent).logsumexp(1).mean()  # about a log probability
    return Fitted(head, [name for name in optional if name in kept], "term" in kept, worth, lists)


def with_trees(head: Head, lists: Shortlists, seed: int) -> tuple[Head, float]:
    """The head, with boosted trees if they earn their place; and their gain on a held-out list, in nats."""
    rows, count = lists.as_rows(), len(lists.chosen)
    cut, first_signal = count * 3 // 4, TERM + 1

    def start(some: Rows) -> Tensor:
        return torch.from_numpy(head.logits(some.signals)).float()

    forests = fit_trees(
        rows.between(0, cut), rows.between(cut, count), start, first_signal, seed, lambda _: None
    )
    grown = head._replace(trees=as_arrays(forests, [1.0], first_signal))
    judged = lists._replace(**{x: getattr(lists, x)[cut:] for x in ("rows", "signals", "absent", "chosen")})
    nats = float(judged.loss(judged.scores(head)) - judged.loss(judged.scores(grown)))
    earns = nats >= max(_LEAST_NATS, _LEAST_GAIN_IF_DEAR * (count - cut))
    return grown if earns else head, max(0.0, nats) / (count - cut)


def _earning(
    lists: Shortlists, guess: Tensor, groups: dict[str, list[int]]
) -> tuple[Tensor, dict[str, float], set[str]]:
    """A linear head's weights, each group's worth, and those that stay. The weakest goes first."""
    weights, curvature = _linear(lists, guess)
    spread, kept, worth, count = curvature.inverse(), dict(groups), {}, len(lists.chosen)

    def nats(columns: list[int]) -> float:
        """Wald's estimate of what is lost when these weights are zero and the others make up for it."""
        return float(weights[columns] @ torch.linalg.solve(spread[columns][:, columns], weights[columns])) / 2

    def margin(name: str) -> float:
        return worth[name] - max(_LEAST_NATS / count, _LEAST_GAIN_IF_DEAR if name == "term" else _LEAST_GAIN)

    while kept:
        worth |= {name: nats(columns) / count for name, columns in kept.items()}
        if margin(weakest := min(kept, key=margin)) >= 0:
            break
        columns = kept.pop(weakest)
        shift = torch.linalg.solve(spread[columns][:, columns], spread[columns]).T
        weights, spread = weights - shift @ weights[columns], spread - shift @ spread[columns]
    return weights.float(), worth, set(kept)


def _linear(lists: Shortlists, guess: Tensor) -> tuple[Tensor, Tensor]:
    """The most likely weights near the guess, by Newton's method, and the loss's curvature there."""
    x, weights, curvature = lists.signals, guess.clone(), torch.empty(0)
    chosen = x[torch.arange(len(x)), lists.chosen].sum(0)

    def loss(weights: Tensor) -> Tensor:
        return lists.loss(x @ weights) + _PULL / 2 * (weights - guess).square().sum()

    for _ in range(_NEWTON_STEPS):
        chances = (x @ weights + lists.absent).softmax(1)[..., None]
        expected = (chances * x).sum(1, keepdim=True)
        centred = (x - expected).mul_(chances.sqrt()).flatten(0, 1)
        curvature = (centred.T @ centred).double() + _PULL * torch.eye(len(guess))
        slope = expected.sum((0, 1)) - chosen + _PULL * (weights - guess)
        step, before = torch.linalg.solve(curvature, slope.double()).float(), loss(weights)
        if slope @ step < 0.1:
            break
        while loss(weights - step) > before:
            step /= 2
        weights -= step
    return weights.double(), curvature


@one_thread()  # a step is too small to share out
def _with_layers(lists: Shortlists, weights: Tensor, standard: Tensor, seed: int) -> tuple[Tensor, Layers]:
    """Goes on from the linear weights, with a small network beside them that starts at zero."""
    torch.manual_seed(seed)
    network, weights = Stack(standard, 1), nn.Parameter(weights)
    nn.init.zeros_(network.readout.weight)
    groups = {"params": network.parameters()}, {"params": [weights], "lr": _RATE / 4, "weight_decay": 0}
    decay = max(_LEAST_DECAY, _MOST_DECAY * (_LISTS_FOR_LAYERS / len(lists.chosen)) ** 2)
    optimizer = torch.optim.AdamW(groups, _RATE, weight_decay=decay, fused=True)
    steps = torch.cat([torch.randperm(len(lists.chosen)) for _ in range(_EPOCHS)]).split(_STEP_LISTS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
    for some in steps:
        x, own = lists.signals[some], lists._replace(absent=lists.absent[some], chosen=lists.chosen[some])
        optimizer.zero_grad()
        own.loss(x @ weights + network.of_standard(x)[..., 0]).backward()
        optimizer.step()
        schedule.step()
    return weights.detach(), network.layers()
