"""Two closed-form models of which items go together. Linear algebra fits each at once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...kernels.jagged import offsets_of
from ...kernels.jit import cached_jit
from .neighbours import Neighbours

EASE_ITEMS, COMPANY_SIZE = 5_000, 128
_RIDGE, _EASE_SCALE = 200, 30  # the scale brings its weights to that of counted strengths
_SPARE_DIRECTIONS, _ROUNDS = 16, 6


def ease(items: np.ndarray, offsets: np.ndarray, size: int, keep: int) -> Neighbours:
    """Each item's highest weights under EASE (Steck, 2019), among the most frequent. Its cost is cubic."""
    counts = np.bincount(items, minlength=size)
    chosen = np.sort(np.argsort(-counts, kind="stable")[: min(EASE_ITEMS, np.count_nonzero(counts))])
    numbers = np.full(size, -1)
    numbers[chosen] = np.arange(len(chosen))
    gram = torch.from_numpy(_users_in_common(numbers[items], offsets, len(chosen)))
    gram.diagonal().mul_(1.001).add_(_RIDGE)  # the first keeps rounding from making it singular
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    weights = inverse.div_(-inverse.diagonal() / _EASE_SCALE).fill_diagonal_(0)
    strengths, others = (x.numpy() for x in weights.topk(min(keep, len(chosen))))
    lengths, kept = np.zeros(size, np.int64), strengths > 0
    lengths[chosen] = kept.sum(1)
    return Neighbours.frozen(offsets_of(lengths), chosen[others[kept]], strengths[kept])


@cached_jit
def _users_in_common(items: np.ndarray, offsets: np.ndarray, size: int) -> np.ndarray:
    """An item below zero is passed over."""
    gram, last_user = np.zeros((size, size), np.float32), np.full(size, -1)
    own = np.empty(size, np.int64)
    for user in range(len(offsets) - 1):
        count = 0
        for item in items[offsets[user] : offsets[user + 1]]:
            if item >= 0 and last_user[item] != user:
                own[count], last_user[item] = item, user
                count += 1
        for item in own[:count]:
            for other in own[:count]:
                gram[item, other] += 1
    return gram


def company(table: Neighbours) -> np.ndarray:
    """[items, COMPANY_SIZE]: the leading eigenvectors of the neighbours' graph, with rows of length 1 or 0.

    Items lie close if they keep the same company, though they may never have met.
    """
    size, sources = len(table.offsets) - 1, table.sources()
    starts, ends = np.append(sources, table.rows), np.append(table.rows, sources)
    weights = np.sqrt(np.tile(table.strengths, 2))
    scales = np.bincount(starts, weights, size).clip(1e-9) ** -0.5
    weights = (weights * scales[starts] * scales[ends]).astype(np.float32)
    # In a large catalogue most items have no neighbour. Those get zeros, and are left out of the work.
    used = np.union1d(starts, np.arange(min(size, COMPANY_SIZE + _SPARE_DIRECTIONS)))
    starts, ends = used.searchsorted(starts), used.searchsorted(ends)
    order, offsets = starts.argsort(kind="stable"), offsets_of(np.bincount(starts, minlength=len(used)))[:-1]
    ends, offsets, weights = map(torch.from_numpy, (ends[order], offsets, weights[order]))

    def spread(x: Tensor) -> Tensor:
        return functional.embedding_bag(ends, x.contiguous(), offsets, mode="sum", per_sample_weights=weights)

    basis = torch.randn(size, COMPANY_SIZE + _SPARE_DIRECTIONS, generator=torch.Generator().manual_seed(0))
    basis = basis[used]
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(spread(spread(basis)))[0]
    turns = torch.linalg.eigh(basis.T @ (moved := spread(basis)))[1].flip(1)
    vectors = (moved @ turns)[:, 1 : COMPANY_SIZE + 1]  # the very first only tells how frequent an item is
    found = np.zeros((size, COMPANY_SIZE), np.float32)
    found[used, : vectors.shape[1]] = functional.normalize(vectors)
    return found
