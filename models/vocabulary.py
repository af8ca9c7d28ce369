"""Item ids and names as flat arrays, so that millions of them can be memory-mapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.cpu.launch import cached_jit, subroutine

UNKNOWN = -1
END = 0xFF  # never occurs in UTF-8


@dataclass(frozen=True)
class Strings:
    data: np.ndarray  # UTF-8, with END after each string
    starts: np.ndarray  # [count + 1]

    def __post_init__(self) -> None:
        # Mapped arrays are read-only. If all are, each compiled function is needed for one type alone.
        self.data.flags.writeable = self.starts.flags.writeable = False

    @staticmethod
    def of(texts: Iterable[str]) -> Strings:
        data = np.frombuffer(bytearray(b"\xff").join([*map(str.encode, texts), b""]), np.uint8)
        return Strings(data, np.concatenate([[0], np.flatnonzero(data == END) + 1]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def check(self) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        rising = self.starts[0] == 0 and (self.starts[1:] > self.starts[:-1]).all()
        if not rising or self.starts[-1] != len(self.data) or (self.data[self.starts[1:] - 1] != END).any():
            raise ValueError("the vocabulary's strings are damaged")

    def take(self, rows: np.ndarray) -> list[str]:
        return _decode(_concatenate(self.data, self.starts, rows))

    def tolist(self) -> list[str]:
        return _decode(self.data[: self.starts[-1]])


def _decode(data: np.ndarray) -> list[str]:
    return data.tobytes().decode(errors="surrogateescape").split("\udcff")[:-1]


@dataclass(frozen=True)
class Vocabulary:
    """Maps item ids to table rows, by open addressing. The hash function is part of the stored format."""

    ids: Strings
    slots: np.ndarray  # a power of two of them, each a row or UNKNOWN

    @staticmethod
    def of(distinct_ids: Iterable[str]) -> Vocabulary:
        ids = Strings.of(distinct_ids)
        slots = np.full(2 << len(ids).bit_length(), UNKNOWN, np.int32)
        _insert_all(slots, ids.data, ids.starts)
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
        _find_all(rows, ids.data, self.slots, self.ids.data, self.ids.starts)
        return rows


@subroutine
def _hash(data: np.ndarray, start: int) -> tuple[int, int]:
    """FNV-1a of the string at `start`, folded to 32 bits, and where the next string starts."""
    state, at = np.uint64(0xCBF29CE484222325), start
    while data[at] != END:
        state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        at += 1
    return int((state ^ (state >> np.uint64(32))) & np.uint64(0xFFFFFFFF)), at + 1


@subroutine
def _same(first: np.ndarray, at: int, second: np.ndarray, other: Any) -> bool:
    while first[at] == second[other] and first[at] != END:
        at, other = at + 1, other + 1
    return first[at] == second[other]


@cached_jit
def _insert_all(slots: np.ndarray, data: np.ndarray, starts: np.ndarray) -> None:
    mask = len(slots) - 1
    for row in range(len(starts) - 1):
        slot = np.int64(_hash(data, starts[row])[0]) & mask
        while slots[slot] != UNKNOWN:
            slot = (slot + 1) & mask
        slots[slot] = row


@cached_jit
def _find_all(
    rows: np.ndarray, wanted: np.ndarray, slots: np.ndarray, data: np.ndarray, starts: np.ndarray
) -> None:
    start, mask = 0, len(slots) - 1
    for index in range(len(rows)):
        code, following = _hash(wanted, start)
        slot = np.int64(code) & mask
        while slots[slot] != UNKNOWN and not _same(wanted, start, data, starts[slots[slot]]):
            slot = (slot + 1) & mask
        rows[index], start = slots[slot], following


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
