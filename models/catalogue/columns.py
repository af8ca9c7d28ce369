"""An attribute's values for every item, as arrays that compiled code can test."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jagged import offsets_of
from ...kernels.jit import cached_jit, inlined
from ..attributes import Value, key_and_number, scalars
from ..requests.filters import MAX_CAPS
from .growing import frozen
from .vocabulary import UNKNOWN

_VALUE = np.dtype([("key", np.int64), ("number", np.float64)])


class Column(NamedTuple):
    """Jagged: a record has any number of values, and none where it lacks the attribute."""

    offsets: np.ndarray  # [records + 1]
    keys: np.ndarray  # a hash of each value
    numbers: np.ndarray  # its place in an order, or NaN

    @staticmethod
    def of(values: Iterable[Value | None]) -> Column:
        own = [dict(map(key_and_number, scalars(value))) for value in values]
        pairs = np.array([pair for record in own for pair in record.items()], _VALUE)
        offsets = offsets_of(np.fromiter(map(len, own), np.int64, len(own)))
        return Column(frozen(offsets), frozen(pairs["key"].copy()), frozen(pairs["number"].copy()))

    @staticmethod
    def empty(records: int) -> Column:
        return Column(frozen(np.zeros(records + 1, np.int64)), *Column.of([])[1:])

    def check(self, records: int) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        offsets, keys, numbers = self
        shaped = (offsets.shape, keys.ndim, numbers.shape) == ((records + 1,), 1, keys.shape)
        typed = (offsets.dtype, keys.dtype, numbers.dtype) == (np.int64, np.int64, np.float64)
        if not (
            shaped and typed and (offsets[0], offsets[-1]) == (0, len(keys)) and np.diff(offsets).min() >= 0
        ):
            raise ValueError("its attributes are damaged")

    def sizes(self, records: np.ndarray) -> np.ndarray:
        return self.offsets[records + 1] - self.offsets[records]

    def take(self, records: np.ndarray) -> Column:
        offsets = offsets_of(sizes := self.sizes(records))
        kept = np.repeat(self.offsets[records] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return Column(frozen(offsets), frozen(self.keys[kept]), frozen(self.numbers[kept]))


@inlined
def _span(column: Column, record: int) -> tuple[Any, Any]:
    if record == UNKNOWN:
        return np.uint64(0), np.uint64(0)
    return np.uint64(column.offsets[np.uint64(record)]), np.uint64(column.offsets[np.uint64(record + 1)])


@inlined
def _is_among(keys: Any, key: int) -> bool:
    """A binary search with no branch on the data."""
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low, size = low + half * (keys[np.uint64(low + half)] <= key), size - half
    return keys[np.uint64(low)] == key


def _narrow(
    holds: Any, records: Any, arrays: Any, wanted: Any, least: float, most: float, negated: bool
) -> None:
    """Clears `holds` where no value of the record has one of the rising keys, or else is in the range."""
    column, keys, numbers = Column(*arrays), arrays[1], arrays[2]
    for index in range(len(records)):
        (first, last), match = _span(column, records[index]), False
        for at in range(first, last):
            match |= (
                _is_among(wanted, keys[at]) if len(wanted) else (least <= numbers[at]) & (numbers[at] <= most)
            )
        holds[index] &= match != negated


# For a few records, handing Python's lock to another thread would cost more than the work.
narrow_few, narrow_many = cached_jit(_narrow), cached_jit(_narrow, variant="_nogil", nogil=True)


@cached_jit
def within_caps(columns: tuple[Column, ...], caps: Any, records: Any, most: int) -> Any:
    """The places of up to `most` records, in order, passing over each that would put a value past its cap."""
    kept, count = np.empty(min(most, len(records)), np.int64), 0
    tallies, used = np.zeros((256, 2), np.int64), 0  # a hash table: a value's key, and how often it was kept
    for index in range(len(records)):
        if count == len(kept):
            break
        fits, values = True, 0
        for cap in range(len(caps)):
            first, last = _span(columns[cap], records[index])
            values += np.int64(last - first)
            for key in columns[cap].keys[first:last]:
                fits &= tallies[_slot(tallies, key + cap), 1] < caps[cap]
        if fits:
            if 2 * (used + values) > len(tallies):
                tallies = _rehashed(tallies, 4 * (used + values))
            for cap in range(len(caps)):
                first, last = _span(columns[cap], records[index])
                for key in columns[cap].keys[first:last]:
                    tally = tallies[_slot(tallies, key + cap)]
                    used, tally[0], tally[1] = used + (tally[1] == 0), key + cap, tally[1] + 1
            kept[count], count = index, count + 1
    return kept[:count]


def compile_rules() -> None:
    """So that the first request with rules need not wait for the compiler."""
    column, none = Column.empty(0), np.empty(0, np.int64)
    for narrow in narrow_few, narrow_many:
        narrow(np.empty(0, bool), none, tuple(column), none, 0.0, 0.0, False)
    within_caps((column,) * MAX_CAPS, none, none, 0)


@inlined
def _slot(tallies: Any, key: int) -> int:
    slot = key % len(tallies)
    while tallies[slot, 1] and tallies[slot, 0] != key:
        slot = (slot + 1) % len(tallies)
    return slot


@cached_jit
def _rehashed(tallies: Any, size: int) -> Any:
    larger = np.zeros((size, 2), np.int64)
    for old in tallies:
        if old[1]:
            new = larger[_slot(larger, old[0])]
            new[0], new[1] = old[0], old[1]
    return larger
