"""Why each item is where it is: what each source adds to its score, and which history items matter to it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch.nn import functional

from ..catalogue.vocabulary import UNKNOWN
from ..embeddings.table import Table
from ..strings import Strings
from .choice import Choice, choose, ids_at
from .resolve import Job, Resolver
from .scorer import Scorer, Scores
from .stages import Stages

_NEWEST, _CLOSEST, _NAMED = 10, 6, 3
_LEAST_DROP = 0.05  # about 5% of an item's chance
_LEAST_SHARE = 0.2  # of the largest drop


class Explanation:
    """Score its `queries`, which each lack one history item, and give the scores to `because`."""

    def __init__(self, resolver: Resolver, scorer: Scorer, job: Job, found: Scores) -> None:
        assert job.explained
        request, stored, attributes, history = job.explained
        self._outputs = scorer.stages.outputs
        scores, order, *_ = choose(job, found, self._outputs)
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
            explore=0.0,
            features=request.features and _at_places(request.features, job.named.places[order].tolist()),
        )
        self._jobs = [
            resolver.resolve(again, stored, item, job.listing, attributes) for item in self._suspects
        ]
        self.queries = [own.query for own in self._jobs]

    def because(self, found: Iterable[Scores]) -> list[list[str]]:
        """For each listed item, those whose removal lowers its score most."""
        without = [choose(job, own, self._outputs).scores for job, own in zip(self._jobs, found, strict=True)]
        drops = self._scores - np.reshape(without, (len(without), len(self._scores)))
        return [
            [
                self._suspects[at]
                for at in np.argsort(-own, kind="stable")[:_NAMED]
                if own[at] > max(_LEAST_DROP, _LEAST_SHARE * own.max())
            ]
            for own in drops.T
        ]


def contributions(job: Job, found: Scores, choice: Choice, stages: Stages) -> list[dict[str, float]]:
    """For each listed item, what each source and rule adds to its score, over a base that all share."""
    rows, selection = found.rows[choice.order], job.query.selection
    if found.signals is None:
        parts = {"popularity": found.scores[choice.order]}
    else:
        parts = _by_source(found.signals, choice.order, stages)
    rules = selection.gains_by_rule(rows) if selection else {}
    rules |= {"later events": job.query.lifts.of(rows)} if job.query.lifts else {}
    if job.weights is not None:
        rules["weights"] = choice.scores[choice.order] - found.scores[choice.order] - sum(rules.values())
    columns = (np.round(part, 6).tolist() for part in (parts | rules).values())
    return [dict(zip(parts | rules, row, strict=True)) for row in zip(*columns, strict=True)]


def _by_source(signals: np.ndarray, listed: np.ndarray, stages: Stages) -> dict[str, np.ndarray]:
    """The base is the score of the candidates' mean signals. From there, one source after another takes the
    item's own. Sources interact, so that is done in both directions, and the two steps are averaged.
    """
    columns = stages.sources.columns
    parts = {name: np.zeros(len(listed)) for name in columns}
    for names in (columns, reversed(columns)) if len(listed) else ():
        mixed = np.tile(signals.mean(0), (len(listed), 1))
        before = stages.outputs.scores(stages.head.logits(mixed))
        for name in names:
            mixed[:, columns[name]] = signals[listed, columns[name]]
            after = stages.outputs.scores(stages.head.logits(mixed))
            parts[name], before = parts[name] + (after - before) / 2, after
    return parts


def _at_places(lists: Mapping[str, list[Any]], places: list[int]) -> dict[str, list[Any]]:
    return {name: [values[at] for at in places] for name, values in lists.items()}


def _suspects(history: list[str], job: Job, table: Table, listed: np.ndarray) -> list[str]:
    """The newest items of the history, and of the others those that are most like a listed one."""
    rows, listed = job.listing.find(Strings.of(older := history[_NEWEST:])), listed[listed != UNKNOWN]
    if len(older) <= _CLOSEST or not len(listed):
        return history[: _NEWEST + _CLOSEST]
    cosines = functional.normalize(table.read(rows.clip(0))) @ functional.normalize(table.read(listed)).T
    closeness = np.where(rows == UNKNOWN, -1, cosines.amax(1).cpu().numpy())
    return history[:_NEWEST] + [older[at] for at in np.argsort(-closeness, kind="stable")[:_CLOSEST]]
