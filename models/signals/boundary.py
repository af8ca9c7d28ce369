"""Where a version's training log ends. The store may hold the same facts, which must not count twice."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..feed import ANONYMOUS, user_key

# Facts may reach the store so long after their moment, and so after the log was taken.
OVERLAP_SECONDS = 600


class Boundary(NamedTuple):
    start: float  # whatever is earlier is taken to be in the log
    end: float  # the log's last moment
    marks: np.ndarray  # rising: one for each of the log's facts from `start` on

    @staticmethod
    def of(start: float, end: float, facts: Iterable[tuple[int, float, str, int]]) -> Boundary:
        """Each fact is as for `holds`. It is also marked as anonymous, which an erasure would make it."""
        marks = (_mark(who, *fact[1:]) for fact in facts for who in (fact[0], ANONYMOUS))
        return Boundary(start, end, np.unique(np.fromiter(marks, np.int64)))

    def reach_of(self, erased_at: float) -> float:
        """The last moment that an erasure covers. One after the log covers all of it, however dated."""
        return max(erased_at, self.end) if erased_at >= self.start + OVERLAP_SECONDS else erased_at

    def holds(self, user: int, moment: float, item: str, label_bit: int) -> bool:
        """Whether the training log had this fact.

        For a slate, `item` is the least of its ids and the bit is 0.
        """
        if not self.start <= moment < self.end + 1:
            return moment < self.start
        at = self.marks.searchsorted(mark := _mark(user, moment, item, label_bit))
        return mark in self.marks[at : at + 1]


def _mark(user: int, moment: float, item: str, label_bit: int) -> int:
    return user_key(f"{user} {math.floor(moment)} {label_bit} {item}")


NO_LOG = Boundary(-math.inf, -math.inf, np.empty(0, np.int64))
