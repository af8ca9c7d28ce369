"""What plain counting knows: which items occur near each other, and what a history says of a candidate."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined, subroutine
from ...kernels.jit.simd import LINE, prefetch
from ..arrays import Arrays, require_kinds

# The kinds of evidence, and how much each keeps of an event for every later one.
CHANNELS = ("near", "far", "seen lately", "seen")
_NEAR_DECAY, _FAR_DECAY, _SEEN_DECAY = 0.7, 0.95, 0.8
_NEAR_EVENTS, _FAR_EVENTS = 10, 40
PAIR_DISTANCE = 10
KEPT_NEIGHBOURS = 100  # for each item
SPANS = ("last", "near", "far")  # of a history, for the signals that only a learned head reads
_FLOOR = 0.05
_MARKS = 1 << 14  # a byte for each value of a row's low bits, which stays in the fastest cache
_jit = partial(cached_jit, nogil=True)

_STEPS = np.arange(1, _FAR_EVENTS + 1)
_CLOSE = 1 / _STEPS[:PAIR_DISTANCE]
# What a pair counts for by its distance, if the neighbour comes after the item and if it comes before.
NEARBY = np.stack([_CLOSE, _CLOSE / 2])
RANGES = {
    "after": np.stack([_CLOSE, 0 * _CLOSE]),
    "before": np.stack([0 * _CLOSE, _CLOSE]),
    "around": np.stack([5 / (_STEPS + 4)] * 2),
}


def recency_weights(events: int) -> np.ndarray:
    """[n, 2]: what each of a history's newest events counts for as near and as far evidence, newest first."""
    ages = np.arange(min(events, _FAR_EVENTS))
    return np.stack([_NEAR_DECAY**ages * (ages < _NEAR_EVENTS), _FAR_DECAY**ages], 1)


_RECENCY = recency_weights(_FAR_EVENTS)
SPAN_WEIGHTS = np.column_stack([_STEPS == 1, _RECENCY]).astype(np.float32)  # [ages, SPANS]


def distinct(rows: np.ndarray) -> np.ndarray:
    """`np.unique`, whose hash table is several times slower than a sort for a few thousand rows."""
    rising, is_first = np.sort(rows), np.ones(len(rows), bool)
    is_first[1:] = rising[1:] != rising[:-1]
    return rising[is_first]


class Neighbours(NamedTuple):
    """A jagged table: item i's strongest neighbours are `rows[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # [items + 1] int64
    rows: np.ndarray  # int32
    strengths: np.ndarray  # float32

    @staticmethod
    def of(
        items: np.ndarray,
        offsets: np.ndarray,
        wanted: np.ndarray,
        size: int,
        keep: int,
        worth: np.ndarray = NEARBY,
    ) -> Neighbours:
        """Count neighbours in jagged histories, for a catalogue of `size`.

        Only `wanted` events become neighbours.
        """
        owners = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
        by_item, counts = np.argsort(items, kind="stable"), np.bincount(items, minlength=size)
        room = np.minimum(np.count_nonzero(worth) * counts, keep).sum()
        table = Neighbours(np.zeros(size + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
        _count_pairs(*table, items.astype(np.int32), owners, wanted, by_item, counts, keep, worth)
        return Neighbours.frozen(table.offsets, *(array[: table.offsets[-1]] for array in table[1:]))

    @staticmethod
    def frozen(offsets: np.ndarray, rows: np.ndarray, strengths: np.ndarray) -> Neighbours:
        """Read-only, as when loaded, so that the same compiled code serves."""
        table = Neighbours(offsets.astype(np.int64), rows.astype(np.int32), strengths.astype(np.float32))
        for array in table:
            array.setflags(write=False)
        return table

    @staticmethod
    def none(size: int) -> Neighbours:
        return Neighbours.frozen(np.zeros(size + 1), np.empty(0), np.empty(0))

    @staticmethod
    def load(arrays: Arrays, size: int) -> Neighbours:
        require_kinds(arrays, {"offsets": (np.int64, 1), "rows": (np.int32, 1), "strengths": (np.float32, 1)})
        table = Neighbours(*(arrays[name] for name in Neighbours._fields))
        table.check(size)
        return table

    def sources(self) -> np.ndarray:
        """Whose neighbour each entry is."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def check(self, size: int) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        ends = len(self.offsets) == size + 1 and self.offsets[0] == 0 and self.offsets[-1] == len(self.rows)
        inside = self.rows.min(initial=0) >= 0 and self.rows.max(initial=0) < size
        sound = (
            len(self.strengths) == len(self.rows)
            and 0 <= self.strengths.min(initial=0) <= self.strengths.sum() < np.inf
        )
        if not (ends and inside and sound and (self.offsets[1:] >= self.offsets[:-1]).all()):
            raise ValueError("the table of neighbours is damaged")

    def reach(self, history: np.ndarray) -> np.ndarray:
        """The rows for which a history holds any evidence, in rising order."""
        return distinct(_reach(self.offsets, self.rows, history))

    def evidence(
        self, histories: np.ndarray, history_offsets: np.ndarray, candidates: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """[C, CHANNELS] for a jagged batch of histories, each with its own distinct candidates."""
        return _evidence(*self, histories, history_offsets, candidates, offsets)

    def read(self, out: np.ndarray, column: int, *histories_and_candidates: np.ndarray) -> None:
        """Add a signal for each of SPANS to `out`, from a column on. The batch is as for `evidence`."""
        _read(out, column, *self, *histories_and_candidates)


Ints = Floats = Any  # arrays, in compiled code


@_jit
def _count_pairs(
    offsets: Ints,
    rows: Ints,
    strengths: Floats,
    items: Ints,
    owners: Ints,
    wanted: Ints,
    by_item: Ints,
    counts: Ints,
    keep: int,
    worth: Floats,
) -> None:
    reach = worth.shape[1]
    totals, touched, start = np.zeros(len(counts), np.float32), np.empty(len(counts), np.int32), 0
    for item in range(len(counts)):
        found = 0
        for at in by_item[start : start + counts[item]]:
            for other in range(max(0, at - reach), min(len(items), at + reach + 1)):
                weight = worth[int(other < at), abs(other - at) - 1]
                if weight and owners[other] == owners[at] and wanted[other] and items[other] != item:
                    if totals[items[other]] == 0:
                        touched[found] = items[other]
                        found += 1
                    totals[items[other]] += weight
        for other in touched[:found]:
            totals[other] /= counts[item] ** 0.5 * counts[other] ** 0.25
        start, end = start + counts[item], offsets[item]
        for index in np.argsort(-totals[touched[:found]], kind="mergesort")[:keep]:
            rows[end], strengths[end] = touched[index], totals[touched[index]]
            end += 1
        offsets[item + 1], totals[touched[:found]] = end, 0


@inlined
def _span(offsets: Ints, item: int) -> tuple[Any, Any]:
    """An item that came after training has no neighbours."""
    last = len(offsets) - 1
    return np.uint64(offsets[min(item, last)]), np.uint64(offsets[min(item + 1, last)])


@_jit
def _reach(offsets: Ints, rows: Ints, history: Ints) -> Ints:
    reached = [np.int64(item) for item in history]
    for item in history[-_FAR_EVENTS:]:
        for at in range(*_span(offsets, item)):
            reached.append(np.int64(rows[at]))
    return np.array(reached)


@subroutine
def _prefetch_lists(offsets: Ints, rows: Ints, items: Ints) -> None:
    for item in items:
        prefetch(offsets, (item,))
    for item in items:
        first, last = _span(offsets, item)
        for at in range(np.int64(first), np.int64(last) + LINE - 1, LINE):
            prefetch(rows, (at,))


@inlined
def slot_of(slots: Ints, mask: int, candidates: Ints, row: int) -> Any:
    """Where `row` is, or would go, in an open-addressed table of indices into `candidates`."""
    slot = np.uint64((row * 0x9E3779B1 >> 12) & mask)
    while slots[slot] >= 0 and candidates[slots[slot]] != row:
        slot = np.uint64((np.int64(slot) + 1) & mask)
    return slot


@_jit
def slots_for(candidates: Ints, start: int, stop: int) -> tuple[Ints, int]:
    """A table for `slot_of`, and its mask."""
    # Most look-ups miss. In a sparse table they end at once, on a branch that is well predicted.
    mask = 255
    while mask < 16 * (stop - start):
        mask = 2 * mask + 1
    slots = np.full(mask + 1, -1, np.int32)
    for index in range(start, stop):
        slots[slot_of(slots, mask, candidates, candidates[index])] = index
    return slots, mask


@_jit
def _links(
    offsets: Ints, rows: Ints, strengths: Floats, recent: Ints, candidates: Ints, slots: Ints, marks: Ints
) -> Ints:
    """The entries of the recent items' lists that are candidates, newest item first.

    Returns [3, n]: the item's age, the candidate's index and the entry. `marks` is zero, and is left so.
    """
    _prefetch_lists(offsets, rows, recent)
    room = 1
    for item in recent:
        room += np.int64(_span(offsets, item)[1] - _span(offsets, item)[0])
    links, count = np.empty((3, room), np.int64), np.uint64(0)
    for row in candidates:
        marks[row & _MARKS - 1] = 1
    # About one entry in a hundred is a candidate, so they are sifted with no branch.
    for age in range(len(recent)):
        first = count
        for at in range(*_span(offsets, recent[len(recent) - 1 - age])):
            links[2, count] = at
            count += np.uint64(marks[np.uint64(rows[at] & _MARKS - 1)])
        for link in range(first, count):
            links[0, link] = age
            prefetch(strengths, (links[2, link],))
    for row in candidates:
        marks[row & _MARKS - 1] = 0
    kept = 0
    for link in range(count):
        index = slots[slot_of(slots, len(slots) - 1, candidates, rows[links[2, link]])]
        links[0, kept], links[1, kept], links[2, kept] = links[0, link], index, links[2, link]
        kept += index >= 0
    return links[:, :kept]


@_jit
def _evidence(
    offsets: Ints, rows: Ints, strengths: Floats, histories: Ints, ends: Ints, candidates: Ints, bounds: Ints
) -> Floats:
    evidence, marks = np.zeros((len(candidates), len(CHANNELS)), np.float32), np.zeros(_MARKS, np.uint8)
    for query in range(len(bounds) - 1):
        history, start = histories[ends[query] : ends[query + 1]], bounds[query]
        listed = candidates[start : bounds[query + 1]]
        slots, mask = slots_for(listed, 0, len(listed))
        links = _links(offsets, rows, strengths, history[-_FAR_EVENTS:], listed, slots, marks)
        for link in range(links.shape[1]):
            age, index, strength = links[0, link], start + links[1, link], strengths[links[2, link]]
            evidence[index, 0] += _RECENCY[age, 0] * strength
            evidence[index, 1] += _RECENCY[age, 1] * strength
        lately = 1.0
        for item in history[::-1]:
            index = slots[slot_of(slots, mask, listed, item)]
            if index >= 0:
                evidence[start + index, 2] += lately
                evidence[start + index, 3] += 1
            lately *= _SEEN_DECAY
    return evidence


@_jit
def _read(
    out: Floats,
    column: int,
    offsets: Ints,
    rows: Ints,
    strengths: Floats,
    histories: Ints,
    ends: Ints,
    candidates: Ints,
    bounds: Ints,
) -> None:
    marks = np.zeros(_MARKS, np.uint8)
    for query in range(len(bounds) - 1):
        recent = histories[max(ends[query], ends[query + 1] - _FAR_EVENTS) : ends[query + 1]]
        listed = candidates[bounds[query] : bounds[query + 1]]
        links = _links(offsets, rows, strengths, recent, listed, slots_for(listed, 0, len(listed))[0], marks)
        for link in range(links.shape[1]):
            age, index, strength = links[0, link], bounds[query] + links[1, link], strengths[links[2, link]]
            for span in range(len(SPANS)):
                out[index, column + span] += SPAN_WEIGHTS[age, span] * strength
    for index in range(len(candidates)):
        for at in range(column, column + len(SPANS)):
            if out[index, at]:
                out[index, at] = math.log(1 + out[index, at] / _FLOOR)
