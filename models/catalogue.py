"""Narrowing the whole catalogue to a shortlist."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .batch import Query, lengths_of
from .embeddings.table import Table


def shortlists(users: Tensor, queries: Sequence[Query], table: Table) -> list[np.ndarray]:
    """For each of users [B, W], the rows with the highest dot products that its query does not exclude."""
    exclusions = [query.excluded for query in queries]
    owners, excluded = np.repeat(np.arange(len(queries)), lengths_of(exclusions)), np.concatenate(exclusions)
    size = max(query.shortlist for query in queries)
    best, rows = users.new_empty((len(users), 0)), users.new_empty((len(users), 0), dtype=torch.int64)
    for start, chunk in table.scan():
        dots = users @ chunk.T
        inside = (excluded >= start) & (excluded < start + len(chunk))
        dots[torch.from_numpy(owners[inside]), torch.from_numpy(excluded[inside] - start)] = -torch.inf
        top = dots.topk(min(size, len(chunk)), sorted=False)
        best, rows = torch.cat([best, top.values], 1), torch.cat([rows, top.indices + start], 1)
        best, order = best.topk(min(size, best.shape[1]))
        rows = rows.gather(1, order)
    allowed = (best != -torch.inf).cpu().numpy()
    found = zip(rows.cpu().numpy(), allowed, queries, strict=True)
    return [np.sort(row[ok][: query.shortlist]) for row, ok, query in found]


class Popularity:
    """The ranking for a user with no history: the log of each item's share of all events."""

    def __init__(self, counts: np.ndarray, order: np.ndarray | None = None) -> None:
        """counts: [items]. order: the rows from most to least frequent, if already known."""
        self.counts = counts
        self.order = np.argsort(-counts, kind="stable") if order is None else order
        self._total = counts.sum(dtype=np.float64) + len(counts)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return np.log((self.counts[rows] + 1) / self._total)

    def shortlist(self, query: Query) -> np.ndarray:
        head = self.order[: query.shortlist + len(query.excluded)].astype(np.int64)
        return head[~np.isin(head, query.excluded)][: query.shortlist]
