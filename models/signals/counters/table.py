"""Rows of numbers under 64-bit keys, in a fixed amount of memory."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....kernels.jit import cached_jit, inlined, subroutine
from ...memory import lazy_zeros
from ..decay import UPDATED

ABSENT = 0  # the slot of every key that has none. Its row stays zero, so reading needs no branch.
_USED, _HAND = range(2)
_VICTIMS = 8


class Table(NamedTuple):
    """Slots fill from the front, so memory is taken only as keys come. Once full, a stale key gives way."""

    keys: np.ndarray  # [capacity]
    rows: np.ndarray  # [capacity, columns] float64: in float32, the order of additions would show
    buckets: np.ndarray  # a power of two of them, each the first slot of a chain
    chain: np.ndarray  # [capacity], the next slot in the same bucket
    cursor: np.ndarray  # [2]

    @staticmethod
    def empty(capacity: int, columns: int) -> Table:
        keys, rows = lazy_zeros(capacity, dtype=np.int64), lazy_zeros(capacity, columns, dtype=np.float64)
        buckets, chain = (lazy_zeros(size, dtype=np.int32) for size in (1 << capacity.bit_length(), capacity))
        return Table(keys, rows, buckets, chain, np.array([1, 0]))

    def contents(self) -> dict[str, np.ndarray]:
        used = self.cursor[_USED]
        return {"keys": self.keys[:used], "rows": self.rows[:used], "cursor": self.cursor}

    def fill(self, keys: np.ndarray, rows: np.ndarray, cursor: np.ndarray) -> None:
        """An empty table, from `contents`."""
        self.keys[: len(keys)], self.rows[: len(keys)], self.cursor[:] = (
            keys,
            rows,
            (len(keys), cursor[_HAND]),
        )
        if not len(keys) or not np.isfinite(rows.sum()):
            raise ValueError("its counters are damaged")
        _link_all(self)


@inlined
def mix(key: Any, part: Any) -> Any:
    """The key of a pair."""
    state = (np.uint64(key) ^ np.uint64(key) >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(
        part
    )
    state = (state ^ state >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(state ^ state >> np.uint64(32))


@inlined
def find(table: Table, key: int) -> Any:
    slot = table.buckets[key & len(table.buckets) - 1]
    while slot != ABSENT and table.keys[slot] != key:
        slot = table.chain[slot]
    return slot


@subroutine
def claim(table: Table, key: int) -> Any:
    """The key's slot, which is a new one if need be. It is good until the next claim."""
    slot = np.int64(find(table, key))
    if slot == ABSENT:
        if table.cursor[_USED] < len(table.keys):
            slot = table.cursor[_USED]
            table.cursor[_USED] += 1
        else:
            slot = _evict(table)
        table.keys[slot] = key
        _link(table, slot)
    return slot


@inlined
def clear(table: Table, slot: int) -> None:
    for column in range(table.rows.shape[1]):
        table.rows[slot, column] = 0


@inlined
def _link(table: Table, slot: int) -> None:
    bucket = table.keys[slot] & len(table.buckets) - 1
    table.chain[slot], table.buckets[bucket] = table.buckets[bucket], slot


@partial(cached_jit, nogil=True)
def _link_all(table: Table) -> None:
    for slot in range(1, table.cursor[_USED]):
        _link(table, slot)


@subroutine
def _evict(table: Table) -> int:
    """The stalest of the next few slots."""
    victim = ABSENT
    for _ in range(_VICTIMS):
        slot = table.cursor[_HAND] = 1 + table.cursor[_HAND] % (len(table.keys) - 1)
        if victim == ABSENT or table.rows[slot, UPDATED] < table.rows[victim, UPDATED]:
            victim = slot
    _unlink(table, victim)
    return victim


@subroutine
def release(table: Table, slot: int) -> None:
    """Leave no trace of the slot's key."""
    _unlink(table, slot)
    table.keys[slot] = slot  # any key will do, if few slots share it
    _link(table, slot)


@subroutine
def _unlink(table: Table, slot: int) -> None:
    bucket = table.keys[slot] & len(table.buckets) - 1
    before = table.buckets[bucket]
    if before == slot:
        table.buckets[bucket] = table.chain[slot]
    else:
        while table.chain[before] != slot:
            before = table.chain[before]
        table.chain[before] = table.chain[slot]
    clear(table, slot)
