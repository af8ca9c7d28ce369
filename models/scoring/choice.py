"""From a request's scores to the items that its reply lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .resolve import Job
from .scorer import Scores, best_first


class Choice(NamedTuple):
    scores: np.ndarray  # final, for all that was scored
    order: np.ndarray  # the indices of those to give
    unknown: Sequence[str]  # the unknown candidates that still fit


def choose(job: Job, found: Scores) -> Choice:
    scores, lifts, selection = found.scores, job.query.lifts, job.query.selection
    if lifts:
        scores = scores + lifts.of(found.rows)
    if job.weights is not None:
        # A next-item version's probabilities are given that the user engages, and a label's are not.
        scores = (0 if job.listed else scores) + np.log((found.actions @ job.weights).clip(1e-300))
    rows = job.listed[1] if job.listed else found.rows
    if selection and selection.boosts:
        scores = scores + (selection.gains(rows) if job.gains is None else job.gains)
    scores, order = best_first(scores)
    if selection and selection.caps:
        order = order[selection.capped(rows[order], job.top_k or len(order))]
    return Choice(scores, order[: job.top_k], job.unknown[: job.top_k and max(0, job.top_k - len(order))])
