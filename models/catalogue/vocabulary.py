"""Finding an id's row, in a hash table of flat arrays, so that millions of ids can be memory-mapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...kernels.jagged import offsets_of
from ...kernels.jit import cached_jit, inlined
from ...kernels.jit.simd import prefetch
from ...kernels.jit.words import WORD, first_bytes, word_at
from ..strings import Strings, decode

UNKNOWN = -1


def subset(strings: Strings, rows: np.ndarray) -> Strings:
    lengths = strings.starts[rows + 1] - strings.starts[rows]
    return Strings(_concatenate(strings.data, strings.starts, rows), offsets_of(lengths))


def texts_at(strings: Strings, rows: np.ndarray) -> list[str]:
    return decode(_concatenate(strings.data, strings.starts, rows))


@dataclass(frozen=True)
class Vocabulary:
    """Maps item ids to table rows, by open addressing. The hash function is part of the stored format."""

    ids: Strings
    slots: np.ndarray  # a power of two of them, each a row or UNKNOWN

    @staticmethod
    def of(distinct_ids: Iterable[str]) -> Vocabulary:
        return Vocabulary(Strings.of([]), np.empty(0, np.int32)).grown_to(Strings.of(distinct_ids))

    def grown_to(self, ids: Strings) -> Vocabulary:
        """Another, for ids that begin with these."""
        fits = len(self.slots) >= (size := 2 << len(ids).bit_length())
        slots = self.slots.copy() if fits else np.full(size, UNKNOWN, np.int32)
        _insert_all(slots, ids.data, ids.starts, len(self) if fits else 0)
        slots.flags.writeable = False
        return Vocabulary(ids, slots)

    def __len__(self) -> int:
        return len(self.ids)

    def check(self) -> None:
        self.ids.check()
        if len(self.slots).bit_count() != 1 or self.slots.min() != UNKNOWN or self.slots.max() >= len(self):
            raise ValueError("the vocabulary's index is damaged")

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        """Each id's row, or UNKNOWN."""
        return self.find(Strings.of(ids))

    def find(self, ids: Strings) -> np.ndarray:
        rows = np.empty(len(ids), np.int64)
        _find_all(rows, ids.data, ids.starts, self.slots, self.ids.data, self.ids.starts)
        return rows


def keys_of(ids: Strings) -> np.ndarray:
    """A 64-bit hash of each, which stands for an id whether or not a vocabulary has it."""
    return _keys(ids.data, ids.starts)


@inlined
def _key(data: np.ndarray, starts: np.ndarray, index: int) -> Any:
    """FNV-1a of a string, with its high half mixed into the low one."""
    state = np.uint64(0xCBF29CE484222325)
    for at in range(np.uint64(starts[index]), np.uint64(starts[index + 1] - 1)):
        state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
    return np.int64(state ^ (state >> np.uint64(32)))


@cached_jit
def _keys(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    keys = np.empty(len(starts) - 1, np.int64)
    for index in range(len(keys)):
        keys[index] = _key(data, starts, index)
    return keys


@inlined
def _same(first: np.ndarray, at: int, second: np.ndarray, other: int, size: int) -> bool:
    """`size` includes the END, so a longer string differs."""
    for offset in range(0, size, WORD):
        if first_bytes(word_at(first, at + offset) ^ word_at(second, other + offset), size - offset):
            return False
    return True


@cached_jit
def _insert_all(slots: np.ndarray, data: np.ndarray, starts: np.ndarray, first: int) -> None:
    mask = len(slots) - 1
    for row in range(first, len(starts) - 1):
        slot = _key(data, starts, row) & mask
        while slots[slot] != UNKNOWN:
            slot = (slot + 1) & mask
        slots[slot] = row


@cached_jit
def _find_all(rows: Any, wanted: Any, wanted_starts: Any, slots: Any, data: Any, starts: Any) -> None:
    mask = len(slots) - 1
    for index in range(len(rows)):
        rows[index] = _key(wanted, wanted_starts, index) & mask
        prefetch(slots, (rows[index],))
    # A loop of its own, whose branches are well predicted, so that its cache misses overlap.
    for index in range(len(rows)):
        slot, at, size = rows[index], wanted_starts[index], wanted_starts[index + 1] - wanted_starts[index]
        while slots[slot] != UNKNOWN and not _same(wanted, at, data, starts[slots[slot]], size):
            slot = (slot + 1) & mask
        rows[index] = slots[slot]


@cached_jit
def _concatenate(data: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    size = 0
    for row in rows:
        size += starts[row + 1] - starts[row]
    joined, at = np.empty(size, np.uint8), 0
    for row in rows:
        for source in range(starts[row], starts[row + 1]):
            joined[at] = data[source]
            at += 1
    return joined
