"""Why each item is where it is: the listed items are scored again, without one history item at a time."""

from collections.abc import Iterable

import numpy as np
from torch.nn import functional

from ..catalogue.vocabulary import UNKNOWN
from ..embeddings.table import Table
from ..strings import Strings
from .choice import choose, ids_at
from .resolve import Job, Resolver
from .scorer import Scorer, Scores

_NEWEST, _CLOSEST, _NAMED = 10, 6, 3
_LEAST_DROP = 1e-4  # scores may differ by so much for no reason


class Explanation:
    """Score its `queries`, and give the scores to `because`."""

    def __init__(self, resolver: Resolver, scorer: Scorer, job: Job, found: Scores) -> None:
        assert job.explained
        request, stored, history = job.explained
        self._outputs = scorer.stages.outputs
        scores, order, _ = choose(job, found, self._outputs)
        self._scores, listed = scores[order], Strings.of(ids_at(job, found, order))
        self._suspects = _suspects(history, job, scorer.table, found.rows[order]) if len(order) else []
        again = request._replace(
            candidates=listed,
            top_k=None,
            exclude=(),
            exclude_seen=False,
            filter=(),
            max_per=(),
            explain=False,
        )
        self._jobs = [resolver.resolve(again, stored, item, job.listing) for item in self._suspects]
        self.queries = [own.query for own in self._jobs]

    def because(self, found: Iterable[Scores]) -> list[list[str]]:
        """For each listed item, those whose removal lowers its score most."""
        without = [choose(job, own, self._outputs).scores for job, own in zip(self._jobs, found, strict=True)]
        drops = self._scores - np.reshape(without, (len(without), len(self._scores)))
        return [
            [self._suspects[at] for at in np.argsort(-own, kind="stable")[:_NAMED] if own[at] > _LEAST_DROP]
            for own in drops.T
        ]


def _suspects(history: list[str], job: Job, table: Table, listed: np.ndarray) -> list[str]:
    """The newest items of the history, and of the others those that are most like a listed one."""
    rows, listed = job.listing.find(Strings.of(older := history[_NEWEST:])), listed[listed != UNKNOWN]
    if len(older) <= _CLOSEST or not len(listed):
        return history[: _NEWEST + _CLOSEST]
    cosines = functional.normalize(table.read(rows.clip(0))) @ functional.normalize(table.read(listed)).T
    closeness = np.where(rows == UNKNOWN, -1, cosines.amax(1).cpu().numpy())
    return history[:_NEWEST] + [older[at] for at in np.argsort(-closeness, kind="stable")[:_CLOSEST]]
