"""Replacement policies. All start with the most frequent rows, and see a whole batch before they evict."""

import heapq
from collections import OrderedDict

import numba
import numpy as np

from jagrank.models.embeddings.planner import Planner

from .streams import Stream

NO_ROWS = np.empty(0, np.int64)


class Lru:
    """Least recently used, as it is usually written in Python."""

    def __init__(self, by_count: np.ndarray, capacity: int) -> None:
        self.slots = OrderedDict(zip(by_count[:capacity][::-1].tolist(), range(capacity), strict=True))

    def plan(self, rows: np.ndarray) -> tuple[list[int], list[int]]:
        """Each row's slot, and the indices of the misses. A batch larger than the cache reuses slots."""
        slots, wanted = self.slots, rows.tolist()
        places, missed = [], []
        for index, row in enumerate(wanted):
            places.append(slot := slots.get(row))
            if slot is None:
                missed.append(index)
            else:
                slots.move_to_end(row)
        for index in missed:
            slots[wanted[index]] = places[index] = slots.popitem(last=False)[1]
        return places, missed


def warm_planner(stream: Stream, capacity: int) -> Planner:
    planner = Planner(len(stream.counts), capacity)
    planner.warm(stream.by_count, stream.counts)
    return planner


def our_copies(stream: Stream, capacity: int) -> int:
    """With an empty queue, so with no look-ahead, and with the batch before still pinned."""
    planner = warm_planner(stream, capacity)
    return sum(len(planner.plan(rows, NO_ROWS, planner.batches - 1).missing) for rows in stream.batches)


def lru_copies(stream: Stream, capacity: int) -> int:
    lru = Lru(stream.by_count, capacity)
    return sum(len(lru.plan(rows)[1]) for rows in stream.batches)


def static_copies(stream: Stream, capacity: int) -> int:
    absent = np.ones(len(stream.counts), bool)
    absent[stream.by_count[:capacity]] = False
    return int(absent[np.concatenate(stream.batches)].sum())


def belady_copies(stream: Stream, capacity: int) -> int:
    """The optimum: after each batch, keep the rows that are needed again soonest."""
    ends = np.cumsum([len(rows) for rows in stream.batches])
    return _belady(np.concatenate(stream.batches), ends, stream.by_count[:capacity], len(stream.counts))


@numba.njit
def _belady(rows: np.ndarray, ends: np.ndarray, first_rows: np.ndarray, items: int) -> int:
    never = len(rows)
    next_use, first_use = np.empty_like(rows), np.full(items, never)
    for use in range(never - 1, -1, -1):
        next_use[use], first_use[rows[use]] = first_use[rows[use]], use

    # A cached row is known by its next use. Uses that have passed stay in the heap, and never reach its top.
    hit, latest_first = np.zeros(never, np.bool_), [0]
    arriving, cached, start = first_use[first_rows], 0, 0
    for end in ends:
        for use in arriving[arriving != never]:
            heapq.heappush(latest_first, -use)
            hit[use], cached = True, cached + 1
        while cached > len(first_rows):
            hit[-heapq.heappop(latest_first)], cached = False, cached - 1
        arriving, cached, start = next_use[start:end], cached - hit[start:end].sum(), end
    return never - hit.sum()
