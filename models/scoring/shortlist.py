"""Narrowing the whole catalogue to a shortlist."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..embeddings.table import Table
from .batch import Query, end_to_end
from .counts import Counts


def shortlists(users: Tensor, queries: Sequence[Query], table: Table, counts: Counts) -> list[np.ndarray]:
    """For each of users [B, W], the best rows by everything but the candidate-aware term, in rising order."""
    owners, rows, shifts = (torch.from_numpy(x).to(users.device) for x in _adjustments(queries, counts))
    size = max(query.shortlist for query in queries)
    best, found = users.new_empty((len(users), 0)), users.new_empty((len(users), 0), dtype=torch.int64)
    for start, chunk in table.chunks():
        prior = torch.tensor(counts.prior[start : start + len(chunk)], device=users.device)
        scores = torch.addmm(prior, users * counts.blend.dot, chunk.T)
        inside = (rows >= start) & (rows < start + len(chunk))
        scores.view(-1).index_add_(0, (owners * len(chunk) + rows - start)[inside], shifts[inside])
        top = scores.topk(min(size, len(chunk)), sorted=False)
        best, found = torch.cat([best, top.values], 1), torch.cat([found, top.indices + start], 1)
        best, order = best.topk(min(size, best.shape[1]))
        found = found.gather(1, order)
    lists = zip(found.cpu().numpy(), (best != -torch.inf).cpu().numpy(), queries, strict=True)
    return [np.sort(listed[allowed][: query.shortlist]) for listed, allowed, query in lists]


def _adjustments(queries: Sequence[Query], counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sparse additions to the scores, as (query, row, amount): counted evidence, then exclusions."""
    listed = [query.excluded for query in queries]
    shifts = np.full(sum(map(len, listed)), -np.inf, np.float32)
    if any(counts.blend.weights):
        histories = [query.history.items for query in queries]
        reached = list(map(counts.neighbours.reach, histories))
        evidence = counts.neighbours.evidence(*end_to_end(histories), *end_to_end(reached))
        listed, shifts = (
            reached + listed,
            np.concatenate([counts.blend.boost(evidence), shifts], dtype=np.float32),
        )
    owners = np.repeat(np.arange(len(listed)) % len(queries), list(map(len, listed)))
    return owners, np.concatenate(listed), shifts
