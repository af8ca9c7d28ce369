"""What training minimises."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....kernels import Jagged
from ...networks.history import pack_histories
from ...networks.network import Encoding, Network, Prefixes
from ..options import Recipe
from .softmax import Spans, logits_of, mean_log_total
from .steps import Step

_TERM_EVERY = 16
_HARD_NEGATIVES = 16
_ACTION_WEIGHT = 0.25


def step_loss(
    network: Network, vectors: Tensor, step: Step, recipe: Recipe, exclude_seen: bool, with_term: bool
) -> Tensor:
    """vectors: [U, W], for the step's rows."""

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(vectors.device, non_blocking=True)

    histories = pack_histories(step.events, step.lengths, vectors.device)
    encoding = network.encode(vectors, histories, every_event=True)
    users = encoding.users.index_select(0, on_device(step.positions))
    positives, negatives = (vectors.index_select(0, on_device(x)) for x in (step.targets, step.negatives))

    # A position's own targets are counted exactly, and the sample stands for every other item.
    count, ahead = len(users), len(recipe.targets)
    weights = on_device(
        (np.arange(count)[:, None] + np.arange(ahead) < step.ends[:, None])
        * np.array(recipe.targets, np.float32)
    )
    later = functional.pad(positives, (0, 0, 0, ahead))
    dots = torch.stack([(users * later[at : at + count]).sum(1) for at in range(ahead)], 1)
    known, biases = dots.masked_fill(weights == 0, -torch.inf).logsumexp(1), on_device(step.biases)
    loss = mean_log_total(users, negatives, known, biases, _hidden(step, ahead, exclude_seen))
    loss = loss - (dots * weights / weights.sum(1, keepdim=True)).sum() / count

    if network.action_head and (step.outcomes >= 0).any():
        logits = network.action_head(users, positives)
        total = functional.cross_entropy(logits, on_device(step.outcomes), ignore_index=-1, reduction="sum")
        positions, items, outcomes, weight = step.disliked
        if len(positions):
            logits = network.action_head(encoding.users[on_device(positions)], vectors[on_device(items)])
            total = total + weight * functional.cross_entropy(logits, on_device(outcomes), reduction="sum")
        loss = loss + _ACTION_WEIGHT * total / (int((step.outcomes >= 0).sum()) + weight * len(positions))
    if with_term:
        chosen = np.arange(int(torch.randint(min(_TERM_EVERY, count), ())), count, _TERM_EVERY)
        hard = _hard_negatives(users.detach(), negatives.detach(), biases, step, chosen, exclude_seen)
        rows = torch.cat([on_device(step.targets[chosen, None]), on_device(step.negatives)[hard]], 1)
        loss = (
            loss
            + _term_loss(network, encoding, vectors.index_select(0, rows.flatten()), step, chosen) / count
        )
    return loss


def _hidden(step: Step, ahead: int, exclude_seen: bool) -> Spans:
    """No negative is a position's target. Nor is it a seen item, if no ranking will hold those."""
    places = np.arange(len(step.targets))
    spans = [step.targets, np.maximum(places + 1 - ahead, step.ends.searchsorted(step.ends)), places + 1]
    if exclude_seen:
        events = np.stack([np.arange(len(step.events.items)), step.lengths.cumsum().repeat(step.lengths)])
        spans = map(np.append, spans, [step.events.items, *step.positions.searchsorted(events)])
    columns = np.full(len(step.rows), -1)
    columns[step.negatives] = np.arange(len(step.negatives))
    items, begins, ends = spans
    return Spans(*(x[columns[items] >= 0] for x in (columns[items], begins, ends)))


def _hard_negatives(
    users: Tensor, negatives: Tensor, biases: Tensor, step: Step, chosen: np.ndarray, exclude_seen: bool
) -> Tensor:
    """[chosen, n] indices into the negatives, drawn as the dot products would rank them."""
    columns, begins, ends = _hidden(step, 1, exclude_seen)
    hidden = Spans(columns, chosen.searchsorted(begins), chosen.searchsorted(ends))
    edges = logits_of(users[chosen], negatives, biases, hidden).softmax(1).cumsum(1)
    draws = torch.rand(len(chosen), _HARD_NEGATIVES, device=users.device)
    return torch.searchsorted(edges, draws).clamp_(max=len(negatives) - 1)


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
