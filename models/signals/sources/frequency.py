"""How many events the candidate and the history's last item had in training, and the history's length."""

import math
from dataclasses import dataclass

import numpy as np

from ....kernels.jit import cached_jit
from ..source import Candidates, Source

NEW, _OF_CANDIDATE, _OF_LAST, _LENGTH = range(4)


@dataclass(frozen=True)
class Frequency(Source):
    @property
    def signals(self) -> tuple[str, ...]:
        return "new", "popularity", "last item's popularity", "history's length"

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        _read(out, column, batch.retriever.popularity.counts, *batch.jagged)


@cached_jit
def _read(
    out: np.ndarray,
    column: int,
    counts: np.ndarray,
    histories: np.ndarray,
    history_offsets: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
) -> None:
    for request in range(len(offsets) - 1):
        start, stop = history_offsets[request], history_offsets[request + 1]
        last = histories[stop - 1] if stop > start else len(counts)
        of_last = math.log(1 + counts[last]) if last < len(counts) else 0.0
        length = math.log(1 + stop - start)
        for index in range(offsets[request], offsets[request + 1]):
            if rows[index] < len(counts):
                out[index, column + _OF_CANDIDATE] = math.log(1 + counts[rows[index]])
            else:
                out[index, column + NEW] = 1
            out[index, column + _OF_LAST] = of_last
            out[index, column + _LENGTH] = length
