"""Each user's newest rows, as linked lists in one ring. When it is full, the rows that came first go."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ....kernels.jit import inlined, subroutine
from ...memory import lazy_zeros

ENTRY = np.dtype(
    [
        ("clock", "f8"),
        ("key", "i8"),  # the item's
        ("older", "i8"),  # the serial number of the next entry in the list
        ("context", "i8"),  # 16 bits for each crossed column's code
        ("expected", "f8"),
        ("row", "i4"),  # in the catalogue, or UNKNOWN
        ("labels", "i4"),  # a bit for each; for an event that is no label, minus its action's number
    ]
)
Entries = np.ndarray  # of ENTRY
NONE = 0  # the serial number that ends a list


class Ring(NamedTuple):
    entries: Entries  # the one with serial number n is at (n - 1) % capacity
    issued: np.ndarray  # [1], the newest serial number

    @staticmethod
    def empty(capacity: int) -> Ring:
        return Ring(lazy_zeros(capacity, dtype=ENTRY), np.zeros(1, np.int64))

    def contents(self) -> dict[str, np.ndarray]:
        return {"entries": self.entries[: self.issued[0]].view(np.uint8), "issued": self.issued}

    def fill(self, entries: np.ndarray, issued: np.ndarray) -> None:
        """An empty ring, from `contents`."""
        self.issued[:] = issued
        self.contents()["entries"][:] = entries


@inlined
def is_kept(ring: Ring, serial: int) -> bool:
    return max(NONE, ring.issued[0] - len(ring.entries)) < serial <= ring.issued[0]


@inlined
def entry_of(ring: Ring, serial: int) -> Any:
    return ring.entries[(serial - 1) % len(ring.entries)]


@subroutine
def locate(ring: Ring, newest: int, clock: float, key: int, limit: int) -> tuple[int, int, int]:
    """Where an entry belongs: how many come before it, up to `limit`, and its newer and older neighbours.

    Lists are sorted by time and then by item, so their first entries do not depend on the order of arrival.
    """
    depth, newer, older = 0, NONE, newest
    while depth < limit and is_kept(ring, older):
        entry = entry_of(ring, older)
        if entry.clock < clock or (entry.clock == clock and entry.key <= key):
            break
        depth, newer, older = depth + 1, older, entry.older
    return depth, newer, older


@subroutine
def insert(ring: Ring, new: Any, newest: int, newer: int, older: int) -> int:
    """Copy an entry in between two neighbours. Returns the serial number of the list's newest."""
    serial = ring.issued[0] = ring.issued[0] + 1
    ring.entries[(serial - 1) % len(ring.entries)] = new
    entry_of(ring, serial).older = older
    if not is_kept(ring, newer):
        return serial
    entry_of(ring, newer).older = serial
    return newest


@subroutine
def gather(ring: Ring, serial: int, out: Entries) -> int:
    """Copy a list to `out`, newest first, as far as it fits. Returns how many."""
    found = 0
    while found < len(out) and is_kept(ring, serial):
        out[found] = entry_of(ring, serial)
        found, serial = found + 1, out[found].older
    return found


@subroutine
def wipe(ring: Ring, serial: int) -> None:
    while is_kept(ring, serial):
        entry = entry_of(ring, serial)
        serial = entry.older
        entry.clock = entry.key = entry.older = entry.context = entry.expected = entry.row = entry.labels = 0
