"""Where a ranking of the whole catalogue puts each held-out event."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...scoring.batch import SHORTLIST
from ...scoring.choice import best_first
from ...scoring.scorer import Scorer
from .past import Past

TOP = 10


class Outcome(NamedTuple):
    ranks: np.ndarray  # [targets], from 1; infinite for a target that was not listed
    shown: int  # distinct items in anyone's top ten


def judge(rankings: Iterable[np.ndarray], past: Past) -> Outcome:
    ranks, shown = [], np.zeros(len(past.known), bool)
    for ranking, answer in zip(rankings, past.answers, strict=True):
        ranks.append(1 + hits[0] if len(hits := np.flatnonzero(ranking == answer)) else np.inf)
        shown[ranking[:TOP]] = True
    return Outcome(np.array(ranks, np.float64), int(shown.sum()))


def by_model(scorer: Scorer, past: Past, shortlist: int = SHORTLIST) -> Iterator[np.ndarray]:
    return (found.rows[best_first(found.scores)[1]] for found in scorer.score_all(past.queries(shortlist)))
