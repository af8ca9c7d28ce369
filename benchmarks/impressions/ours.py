"""jagrank's predictions for the later part, made in this process as a server would make them."""

import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np

from jagrank.models import Ranker
from jagrank.models.feed import Labelled, Shown, user_key

from . import commands
from .workloads import Workload


def predictions(work: Workload) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        return replay(Ranker.load(commands.impression_model(work, Path(scratch)), device="cpu"), work)


def replay(ranker: Ranker, work: Workload) -> np.ndarray:
    """Probabilities [later rows, labels]. The slates of one moment are all ranked before any is counted."""
    chances = []
    for moment, together in groupby(work.rows[work.cut :].itertuples(), lambda row: row.time):
        facts = []
        for _, slate in groupby(together, lambda row: row.slate):
            rows = list(slate)
            user, items = str(rows[0].user), [str(row.item) for row in rows]
            context = {key: str(rows[0].context) for key in ranker.settings.context}
            ranking = ranker.rank(user=user, candidates=items, context=context, timestamp=moment)
            ranked = {entry.item: list(entry.actions.values()) for entry in ranking.items}
            chances += map(ranked.get, items)
            facts.append(Shown(user_key(user), moment, items, context))
            facts += (
                Labelled(user_key(user), moment, item, label, context)
                for item, row in zip(items, rows, strict=True)
                for label in work.labels
                if getattr(row, label)
            )
        ranker.counters.follow(facts)
    return np.array(chances)
