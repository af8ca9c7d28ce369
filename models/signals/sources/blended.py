"""The parts of the retriever's own score, beside the network's."""

from dataclasses import dataclass

import numpy as np

from ....kernels.jit import cached_jit
from ..neighbours import CHANNELS
from ..retriever import log_evidence
from ..source import Candidates, Source


@dataclass(frozen=True)
class Evidence(Source):
    """How near the candidate usually is to the history's items, and whether it is one of them."""

    @property
    def signals(self) -> tuple[str, ...]:
        return CHANNELS

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        evidence = batch.retriever.neighbours.evidence(*batch.jagged)
        _read_evidence(out, column, evidence, np.array(batch.retriever.blend.floors, np.float64))


@dataclass(frozen=True)
class Prior(Source):
    """The retriever's score of the item itself, whoever asks."""

    allows_for_new: bool = True  # whether a new item gets the blend's allowance, or 0

    @property
    def signals(self) -> tuple[str, ...]:
        return ("prior",)

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        of_new = float(batch.retriever.blend.newcomer) if self.allows_for_new else 0.0
        _read_prior(out, column, batch.retriever.prior, of_new, batch.rows)


@cached_jit
def _read_evidence(out: np.ndarray, column: int, evidence: np.ndarray, floors: np.ndarray) -> None:
    for index in range(len(evidence)):
        for channel in range(len(floors)):
            out[index, column + channel] = log_evidence(evidence[index, channel], floors[channel])


@cached_jit
def _read_prior(out: np.ndarray, column: int, prior: np.ndarray, of_new: float, rows: np.ndarray) -> None:
    for index in range(len(rows)):
        out[index, column] = prior[rows[index]] if rows[index] < len(prior) else of_new
