"""Playing a log through live counters, so that a row sees only what came strictly before its moment."""

from collections.abc import Iterator

import numpy as np

from ...signals.counters.boundary import OVERLAP_SECONDS, Boundary
from ...signals.counters.state import Slates
from ...signals.live import LiveCounters, Reading


def replay(counters: LiveCounters, slates: Slates, start: int) -> Iterator[Reading]:
    """A reading for each slate from `start` on. Once this is exhausted, every slate has been counted."""
    counted, last = 0, -np.inf
    users, moments, offsets = slates.users.tolist(), slates.moments.tolist(), slates.offsets.tolist()
    for slate in range(start, len(users)):
        if moments[slate] != last:
            counters.count(slates, counted, slate)
            counted, last = slate, moments[slate]
        rows = slice(offsets[slate], offsets[slate + 1])
        yield counters.read(users[slate], last, slates.contexts[slate], slates.keys[rows], slates.rows[rows])
    counters.count(slates, counted, len(users))


def boundary_of(slates: Slates, item_ids: list[str], now: float) -> Boundary:
    """A log with local times may end in the future, and what arrives from `now` on must still count."""
    start = min(slates.moments[-1], now) - OVERLAP_SECONDS

    def facts() -> Iterator[tuple[int, float, str, int]]:
        for slate in range(slates.moments.searchsorted(start), len(slates.users)):
            user, moment = int(slates.users[slate]), float(slates.moments[slate])
            rows = slice(slates.offsets[slate], slates.offsets[slate + 1])
            ids = [item_ids[row] for row in slates.rows[rows].tolist()]
            yield user, moment, min(ids), 0
            for item, bits in zip(ids, slates.labels[rows].tolist(), strict=True):
                yield from (
                    (user, moment, item, 1 << at) for at in range(bits.bit_length()) if bits >> at & 1
                )

    return Boundary.of(float(start), float(slates.moments[-1]), facts())
