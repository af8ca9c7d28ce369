"""Packing queries into one jagged batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .embeddings.table import Lease, Table
from .events import NO_TIME
from .history import Events, Histories, gap_buckets, pack_histories

SHORTLIST = 500
NO_ROWS = np.empty(0, np.int64)


class Query(NamedTuple):
    """A request in terms of table rows."""

    history: Events  # known events, within max_history
    candidates: np.ndarray | None  # None for the whole catalogue
    timestamp: int = NO_TIME
    excluded: np.ndarray = NO_ROWS  # from the whole catalogue
    shortlist: int = SHORTLIST


@dataclass(frozen=True)
class JaggedBatch:
    """B queries with a history each: first those that name candidates, then those that need a shortlist."""

    queries: list[Query]
    lease: Lease  # on the U distinct rows that they name, in rising order
    histories: Histories
    candidates: Tensor  # [C], indices into those rows
    waits: Tensor  # [B]


def pack(queries: list[Query], table: Table) -> JaggedBatch:
    events = Events(*map(np.concatenate, zip(*(query.history for query in queries), strict=True)))
    named = [query.candidates for query in queries if query.candidates is not None]
    rows, inverse = np.unique(np.concatenate([events.items, *named]), return_inverse=True)
    lengths, total = lengths_of([query.history.items for query in queries]), len(events.items)
    histories = pack_histories(events._replace(items=inverse[:total]), lengths, table.device)
    waits = gap_buckets(events.times[lengths.cumsum() - 1], np.array([query.timestamp for query in queries]))
    candidates, waits = (
        torch.from_numpy(x).to(table.device, non_blocking=True) for x in (inverse[total:], waits)
    )
    return JaggedBatch(queries, table.lease(rows), histories, candidates, waits)


def lengths_of(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.fromiter(map(len, arrays), np.int64, len(arrays))
