"""From a request's scores to the items that its reply lists."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit
from ..catalogue.vocabulary import texts_at
from .head import MOST_SCORE
from .outputs import Outputs
from .resolve import Job
from .scorer import Scores

_FEW = 200


class Choice(NamedTuple):
    scores: np.ndarray  # final, for all that was scored
    order: np.ndarray  # the indices of those to give
    unscored: Sequence[str]  # the unknown candidates that still fit
    explored: Collection[int] = ()  # the indices of those that `explore` moved up


def choose(job: Job, found: Scores, outputs: Outputs) -> Choice:
    scores, lifts, selection = found.scores, job.query.lifts, job.query.selection
    if lifts:
        scores = scores + lifts.of(found.rows)
    is_sum = job.weights is not None and job.weights.min() < 0  # which may be negative, and has no log
    if job.weights is not None:
        probabilities = found.actions if found.actions.shape[1] else np.ones((len(scores), 1))
        sums, log_chances = probabilities @ job.weights, outputs.log_chances(scores)
        if is_sum:
            scores = (np.exp(log_chances.clip(max=0)) * sums).clip(-MOST_SCORE, MOST_SCORE)
        else:
            scores = log_chances + np.log(sums.clip(1e-300))
    if selection and selection.adds_to_scores:
        scores = scores + (selection.gains(found.rows) if job.named.gains is None else job.named.gains)
    # Sums of small chances would tie at the six decimals of a reply.
    scores, order = (scores.round(6), np.argsort(-scores, kind="stable")) if is_sum else best_first(scores)
    explored = ()
    if exploration := job.exploration:
        evidence, places = (
            exploration.evidence(found.rows, found.ids),
            min(job.top_k or len(order), len(order)),
        )
        order, explored = exploration.reordered(order, found.scores, evidence, places)
    if selection and selection.caps:
        order = order[selection.capped(found.rows[order], job.top_k or len(order))]
    room = job.top_k and max(0, job.top_k - len(order))
    return Choice(scores, order[: job.top_k], job.named.unscored[:room], explored)


def ids_at(job: Job, found: Scores, order: np.ndarray) -> list[str]:
    """The ids of these scored items."""
    if found.ids is not None:
        return texts_at(found.ids, order)
    return texts_at(job.listing.vocabulary.ids, found.rows[order])


@cached_jit
def best_first(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores as replies give them, and their order. Those that print alike keep their order."""
    count = len(scores)
    rounded, order, merged = np.empty(count), np.arange(count), np.empty(count, np.int64)
    for index in range(count):
        rounded[index] = np.rint(scores[index] * 1e6) / 1e6
    if count <= _FEW:  # comparing every pair needs no branch, and fills the vector lanes
        for index in range(count):
            ahead, own = 0, rounded[index]
            for other in range(count):
                ahead += (rounded[other] > own) | ((rounded[other] == own) & (other < index))
            order[ahead] = index
        return rounded, order
    run = 1
    while run < count:  # NumPy's sort would hand the interpreter to another thread, once for every reply
        for start in range(0, count, 2 * run):
            middle, stop = min(start + run, count), min(start + 2 * run, count)
            left, right = start, middle
            for at in range(start, stop):
                later = right < stop and (left == middle or rounded[order[right]] > rounded[order[left]])
                merged[at], left, right = order[right if later else left], left + (not later), right + later
        order, merged, run = merged, order, 2 * run
    return rounded, order
