"""What training minimises."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....kernels import Jagged
from ...networks.history import pack_histories
from ...networks.network import Encoding, Network, Prefixes
from .steps import Step

_TERM_EVERY = 16
_HARD_NEGATIVES = 16
_ACTION_WEIGHT = 0.25


def step_loss(network: Network, vectors: Tensor, step: Step, with_term: bool) -> Tensor:
    """vectors: [U, W], for the step's rows."""

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(vectors.device, non_blocking=True)

    histories = pack_histories(step.events, step.lengths, vectors.device)
    encoding = network.encode(vectors, histories, every_event=True)
    users = encoding.users.index_select(0, on_device(step.positions))
    targets, negatives = on_device(step.targets), on_device(step.negatives)
    positives = vectors.index_select(0, targets)
    twins = torch.searchsorted(negatives, targets).clamp_(max=len(negatives) - 1)
    twins = torch.where(negatives[twins] == targets, twins + 1, 0)
    # Lowering the positive by the log of the sampling rate makes the logits those of the whole catalogue.
    dots = (users * positives).sum(1) + math.log(step.negative_share)
    loss, chances = _SampledSoftmax.apply(dots, users, vectors.index_select(0, negatives), twins)  # pyright: ignore

    if network.action_head and (step.outcomes >= 0).any():
        logits = network.action_head(users, positives)
        loss = loss + _ACTION_WEIGHT * functional.cross_entropy(
            logits, on_device(step.outcomes), ignore_index=-1
        )
    if with_term:
        chosen = np.arange(int(torch.randint(min(_TERM_EVERY, len(users)), ())), len(users), _TERM_EVERY)
        picks = on_device(chosen)
        hard = negatives[torch.multinomial(chances[picks, 1:] + 1e-30, _HARD_NEGATIVES, replacement=True)]
        candidates = vectors.index_select(0, torch.cat([targets[picks, None], hard], 1).flatten())
        loss = loss + _term_loss(network, encoding, candidates, step, chosen) / len(users)
    return loss


def _term_loss(
    network: Network, encoding: Encoding, candidates: Tensor, step: Step, chosen: np.ndarray
) -> Tensor:
    """Negatives are drawn by their dot products, so the term is left to learn only what those miss."""
    positions, width, device = step.positions[chosen], 1 + _HARD_NEGATIVES, candidates.device
    ends = step.lengths.cumsum()
    windows = np.searchsorted(ends, positions, "right")
    lengths = positions + 1 - (ends - step.lengths)[windows]
    at, request_gaps, lengths = torch.from_numpy(
        np.stack([positions, step.request_gaps[chosen], lengths])
    ).to(device)
    owners = torch.arange(len(chosen), device=device).repeat_interleave(width)
    prefixes = Prefixes(encoding.users.index_select(0, at), request_gaps, lengths, owners)
    grouped = Jagged.from_lengths(candidates, np.bincount(windows, minlength=len(ends)) * width)
    return -network.interact(encoding.memory, grouped, prefixes).view(-1, width).log_softmax(1)[:, 0].sum()


class _SampledSoftmax(torch.autograd.Function):
    """Cross-entropy against shared negatives. By hand, it needs fewer passes over the [P, N] logits."""

    @staticmethod
    def forward(
        ctx: Any, dots: Tensor, users: Tensor, negatives: Tensor, twins: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Column 0 is the positive's. twins: [P], the column that repeats the target, or 0."""
        logits = users @ functional.pad(negatives, (0, 0, 1, 0)).T
        logits.scatter_(1, twins[:, None], -torch.inf)
        logits[:, 0] = dots
        chances = logits.softmax(1)
        ctx.save_for_backward(users, negatives, chances)
        ctx.mark_non_differentiable(chances)
        ctx.set_materialize_grads(False)
        return -chances[:, 0].clamp(min=1e-30).log().mean(), chances

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        users, negatives, chances = ctx.saved_tensors
        scale, wrong = gradients[0] / len(users), chances[:, 1:]
        return (chances[:, 0] - 1) * scale, wrong @ negatives * scale, wrong.T @ users * scale, None
