"""A softmax's denominator over many items, fused with its product and its gradients.

On a CPU the [P, N] logits never exist: a tile of users meets every item while it is in cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....kernels.jit import Kernel, subroutine, workers_for
from ....kernels.jit.simd import LANES, Array, load, splat, store
from ....kernels.jit.tiles import HIDDEN, LOG2_E, PANEL, advance_softmax, matmul, transpose

_BLOCK = 128  # items, whose weights stay in the first cache through both of their gradients' products


class Spans(NamedTuple):
    """Item `columns[i]` is left out for the users from `begins[i]` up to `ends[i]`."""

    columns: np.ndarray
    begins: np.ndarray
    ends: np.ndarray


def mean_log_total(users: Tensor, items: Tensor, known: Tensor, biases: Tensor, hidden: Spans) -> Tensor:
    """The mean over users [P, W] of log(exp(known [P]) + the sum over items [N, W] of exp(u . v + bias))."""
    if users.is_cpu:
        return _Fused.apply(users, items, known, biases, hidden)  # pyright: ignore[reportReturnType]
    return plain_mean_log_total(users, items, known, biases, hidden)


def plain_mean_log_total(
    users: Tensor, items: Tensor, known: Tensor, biases: Tensor, hidden: Spans
) -> Tensor:
    return torch.logaddexp(known, logits_of(users, items, biases, hidden).logsumexp(1)).mean()


def logits_of(users: Tensor, items: Tensor, biases: Tensor, hidden: Spans) -> Tensor:
    """[P, N], in plain PyTorch."""
    columns, begins, ends = torch.from_numpy(np.stack(hidden)).to(users.device)
    edges = users.new_zeros((len(users) + 1, len(items)))
    for places, step in (begins, 1), (ends, -1):
        edges.index_put_((places, columns), edges.new_tensor(step), accumulate=True)
    return torch.addmm(biases, users, items.T).masked_fill(edges[:-1].cumsum(0) > 0, HIDDEN)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, known: Tensor, biases: Tensor, hidden: Spans
    ) -> Tensor:
        (count, width), spare = users.shape, -len(users) % PANEL
        workers, room = workers_for((count + spare) // PANEL), -width % LANES
        # A spare user has a known total so large that it gives no gradient.
        totals = functional.pad(known * LOG2_E, (0, spare), value=-HIDDEN / 2)
        padded = functional.pad(users, (0, room, 0, spare))
        of_users, of_items = torch.empty_like(padded), users.new_zeros((workers, len(items), width + room))
        tiles = users.new_empty((workers, len(items) + 2 * (width + room) + 4, PANEL))
        biased = torch.cat([items, biases[:, None]], 1)
        _work(workers, *(x.numpy() for x in (padded, biased, totals, of_users, of_items, tiles)), hidden)
        totals = totals[:count] / LOG2_E
        ctx.save_for_backward(of_users[:count, :width], of_items.sum(0)[:, :width], (known - totals).exp())
        return totals.mean()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        scale = gradients[0] / len(ctx.saved_tensors[0])
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None


@Kernel
def _work(
    worker: int,
    users: Array,
    items: Array,
    totals: Array,
    of_users: Array,
    of_items: Array,
    tiles: Array,
    hidden: Spans,
) -> None:
    """Each worker has its own tiles of users and its own sums, so a run repeats exactly."""
    count, width, room = len(items), items.shape[1] - 1, users.shape[1]
    weights, rest = tiles[worker, :count], tiles[worker, count:]
    peak, total, decay, across, pull = rest[0], rest[1], rest[2], rest[3 : room + 4], rest[room + 4 :]
    for first in range(worker * PANEL, len(users), len(tiles) * PANEL):
        own = users[first : first + PANEL]
        transpose(across, own, LOG2_E)
        for lane in range(0, PANEL, LANES):
            store(across, (width, lane), splat(LOG2_E))
            store(peak, (lane,), load(totals, (first + lane,)))
            store(total, (lane,), splat(1))
        matmul(weights, items, across[: width + 1], False)
        _hide(weights, hidden, first)
        advance_softmax(weights, peak, total, decay)
        for lane in range(PANEL):
            totals[first + lane] = peak[lane] + math.log2(total[lane])
        for start in range(0, count, _BLOCK):
            block = weights[start : start + _BLOCK]
            _divide(block, total)
            matmul(pull[:width], items[start : start + _BLOCK, :width].T, block, start > 0)
            matmul(of_items[worker, start : start + _BLOCK], block, own, True)
        transpose(of_users[first : first + PANEL], pull[:width], 1.0)


@subroutine
def _hide(scores: Array, hidden: Spans, first: int) -> None:
    for span in range(len(hidden.columns)):
        for lane in range(max(hidden.begins[span] - first, 0), min(hidden.ends[span] - first, PANEL)):
            scores[hidden.columns[span], lane] = HIDDEN


@subroutine
def _divide(block: Array, total: Array) -> None:
    for lane in range(0, PANEL, LANES):
        factor = splat(1) / load(total, (lane,))
        for row in range(len(block)):
            store(block, (row, lane), load(block, (row, lane)) * factor)
