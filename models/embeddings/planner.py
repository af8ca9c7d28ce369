"""Which row lives in which slot of a cache. The planner moves no data, and knows nothing of devices.

A row's heat is its number of uses, each halving in worth as time passes. Instead of cooling every row, each
batch weighs a little more than the one before. Rows outside the cache keep their heat too.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, subroutine

# Heat halves in the time that this many ids for each slot take to pass.
HALF_LIFE = 32
# Each miss looks at this many slots for a victim.
SAMPLE = 8

NONE = -1  # no slot, or no row
_AWAITED = -2  # no slot, but an upcoming batch names the row
_MAX_WEIGHT = 2.0**80  # leaves a heat room to grow within float32
# Fields that are used together share a cache line.
_ITEM = np.dtype([("slot", np.int32), ("heat", np.float32)])
_SLOT = np.dtype([("row", np.int32), ("heat", np.float32), ("needed_by", np.int64)])
_EMPTY_SLOT = np.array((NONE, -1.0, np.iinfo(np.int64).min), _SLOT)

_compiled = partial(cached_jit, nogil=True)


class Plan(NamedTuple):
    """What a batch of U rows needs. Of its M misses, A are admitted, and the rest pass the cache by."""

    slots: np.ndarray  # [U], or 0 for a row that passes by
    missing: np.ndarray  # [M] rows, the admitted ones first
    filled: np.ndarray  # [A], the slots that those take
    evicted: np.ndarray  # [A], the rows that were there, or NONE
    passing: np.ndarray  # [M - A], where the other misses stand in the batch

    @property
    def evictions(self) -> int:
        return int(np.count_nonzero(self.evicted != NONE))


class Planner:
    def __init__(self, items: int, capacity: int, *, admit_all: bool = False) -> None:
        """Without `admit_all`, a missing row takes a slot only from a colder row."""
        self.batches = 0  # planned so far, and so the number of the next
        self._items = np.full(items, np.array((NONE, 0.0), _ITEM))
        self._slots = np.full(capacity, _EMPTY_SLOT)
        self._admit_all, self._half_life = admit_all, HALF_LIFE * capacity
        self._weight, self._hand = 1.0, 0

    def warm(self, by_count: np.ndarray, counts: np.ndarray) -> None:
        """Fill a new planner with the most frequent rows, as if `counts` [items] were the recent traffic."""
        remembered = self._half_life / np.log(2)
        scale = remembered / max(remembered, counts.sum(dtype=np.float64))
        np.multiply(counts, scale, out=self._items["heat"], casting="unsafe")
        # Shuffled, so that neighbouring slots are a fair sample.
        rows = np.random.default_rng(0).permutation(by_count[: len(self._slots)])
        taken = self._slots[: len(rows)]  # `by_count` may leave out items that were never seen
        taken["row"], taken["heat"] = rows, self._items["heat"][rows]
        self._items["slot"][rows] = np.arange(len(rows))

    def plan(self, rows: np.ndarray, upcoming: np.ndarray, held_from: int) -> Plan:
        """Find slots for the next batch's distinct `rows`. The map changes now, ahead of the data.

        No victim is a row of this batch, of `upcoming`, or of a batch numbered `held_from` or later.
        """
        rows, upcoming = self._checked(rows), self._checked(upcoming)
        items, slots, batch = self._items, self._slots, self.batches
        self._age(len(rows))
        _hold(items, slots, upcoming, batch)
        places, missed = _look_up(items, slots, rows, batch, np.float32(self._weight))
        admitted, passing, evicted, self._hand = _admit(
            items, slots, rows, places, missed, batch, held_from, self._hand, self._admit_all
        )
        _stop_awaiting(items, upcoming)
        self.batches += 1
        return Plan(places, rows[np.concatenate([admitted, passing])], places[admitted], evicted, passing)

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """The cached rows in rising order, which suits a file, and their slots."""
        rows = np.sort(self._slots["row"][self._slots["row"] != NONE]).astype(np.int64)
        return rows, self._items["slot"][rows].astype(np.int64)

    def clear(self) -> None:
        """Empty every slot. Rows keep their heat."""
        self._items["slot"][self.contents()[0]] = NONE
        self._slots[:] = _EMPTY_SLOT

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        """Compiled code trusts its indices."""
        rows = np.ascontiguousarray(rows, np.int64)
        if len(rows) and rows.view(np.uint64).max() >= len(self._items):
            raise IndexError(
                f"rows {rows.min()} to {rows.max()} are not all in a table of {len(self._items)}"
            )
        return rows

    def _age(self, ids: int) -> None:
        self._weight *= 2.0 ** min(1.0, ids / self._half_life)
        if self._weight > _MAX_WEIGHT:
            self._items["heat"] /= self._weight
            self._slots["heat"] /= self._weight
            self._weight = 1.0


@_compiled
def _hold(items: np.ndarray, slots: np.ndarray, rows: np.ndarray, batch: int) -> None:
    for row in rows:
        slot = items[row]["slot"]
        if slot >= 0:
            slots[slot]["needed_by"] = batch
        else:
            items[row]["slot"] = _AWAITED


@_compiled
def _stop_awaiting(items: np.ndarray, rows: np.ndarray) -> None:
    for row in rows:
        items[row]["slot"] = max(items[row]["slot"], NONE)


@_compiled
def _look_up(
    items: np.ndarray, slots: np.ndarray, rows: np.ndarray, batch: int, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Heat the rows and hold the cached ones. Returns each row's slot, and the indices of the misses."""
    places, missed, found = np.empty_like(rows), np.empty_like(rows), np.empty_like(rows)
    # These loops have no branches, so their loads from main memory overlap.
    for index, row in enumerate(rows):
        items[row]["heat"] += weight
        places[index] = items[row]["slot"]
    misses = 0
    for index, slot in enumerate(places):
        missed[misses] = found[index - misses] = index
        misses += slot < 0
    for index in found[: len(rows) - misses]:
        slots[places[index]]["heat"], slots[places[index]]["needed_by"] = items[rows[index]]["heat"], batch
    return places, missed[:misses]


@_compiled
def _admit(
    items: np.ndarray,
    slots: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    missed: np.ndarray,
    batch: int,
    held_from: int,
    hand: int,
    admit_all: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Set the misses' `places`. Returns the admitted, the passing, the evicted rows, and the hand."""
    admitted, passing, evicted = np.empty_like(missed), np.empty_like(missed), np.empty_like(missed)
    taken, passed, victim = 0, 0, NONE
    for index in missed:
        # A victim that outlasts one miss stands for the next, so the sample grows as admissions get rare.
        victim, hand = _sweep(slots, victim, hand, held_from, len(slots) if admit_all else SAMPLE)
        item = items[rows[index]]
        if victim != NONE and (admit_all or item["slot"] == _AWAITED or item["heat"] > slots[victim]["heat"]):
            slot = slots[victim]
            if slot["row"] != NONE:
                items[slot["row"]]["slot"] = NONE
            admitted[taken], evicted[taken] = index, slot["row"]
            slot["row"], slot["heat"], slot["needed_by"] = rows[index], item["heat"], batch
            item["slot"] = places[index] = victim
            taken, victim = taken + 1, NONE
        else:
            passing[passed], places[index] = index, 0
            passed += 1
    return admitted[:taken], passing[:passed], evicted[:taken], hand


@subroutine
def _sweep(slots: np.ndarray, victim: int, hand: int, held_from: int, patience: int) -> tuple[int, int]:
    """The coldest of `victim` and the next SAMPLE slots, or up to `patience` slots while all are held."""
    coldest, seen = np.float32(np.inf) if victim == NONE else slots[victim]["heat"], 0
    while seen < SAMPLE or (victim == NONE and seen < patience):
        heat = slots[hand]["heat"] if slots[hand]["needed_by"] < held_from else np.float32(np.inf)
        victim, coldest = hand if heat < coldest else victim, min(heat, coldest)
        hand, seen = hand + 1 if hand + 1 < len(slots) else 0, seen + 1
    return victim, hand
