"""Trying impression versions on later slates. Each is scored as a server would, before it is counted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..logs.impression_log import ImpressionLog
from ..ranker import Ranker
from ..scoring.batch import Query
from ..scoring.resolve_live import live_query
from ..scoring.scorer import Scores
from ..signals.counters.state import Slates
from ..training.impressions.planning import slates_of
from ..training.impressions.replay import replay
from ..training.items import Items
from ..training.measures import auc, figures_of
from ..training.progress import Progress
from .intervals import Figures
from .later import in_terms_of, slates_from


def first_after(log: ImpressionLog, end: float) -> int:
    return int(log.moments.searchsorted(end, "right"))


def unseen_slates(ranker: Ranker, log: ImpressionLog) -> Slates:
    """Those that the version's snapshot lacks, as its counters take them."""
    live = ranker.model.live
    assert live
    log = slates_from(in_terms_of(live.layout, log), first_after(log, live.boundary.end))
    slates = slates_of(log, Items.of(log.item_ids, None, False), live.layout.context)
    return slates._replace(rows=ranker.model.vocabulary.rows(log.item_ids)[log.items])


def scores_of_last(count: int, slates: Slates, ranker: Ranker, progress: Progress) -> Iterator[Scores]:
    """Starts the ranker's counters again from its snapshot, and leaves them with every slate counted."""
    live, counters = ranker.model.live, ranker.counters
    assert live and counters
    counters.restore(live.snapshot)
    first, label = len(slates.users) - count, f"Measuring version {ranker.version or 'to be'}"

    def queries() -> Iterator[Query]:
        for at, reading in enumerate(replay(counters, slates, first), first):
            rows = slates.rows[slice(*slates.offsets[at : at + 2])]
            yield live_query(reading, rows, slates.moments[at], live.networked, ranker.settings.max_history)
            if at % 100 == 0:
                progress(label, (at - first) / count)

    return ranker.scorer.score_all(queries())


class ImpressionTrial:
    unit, deciding = "rows", ("ndcg@10", "auc")

    def __init__(self, log: ImpressionLog, first: int, label: str, progress: Progress) -> None:
        """The cases are the rows from the slate `first` on."""
        self._log, self._progress, sizes = log, progress, np.diff(log.offsets[first:])
        self.users, self._slates = log.users[first:].repeat(sizes), np.arange(len(sizes)).repeat(sizes)
        self.happened = log.outcomes[log.offsets[first] :, log.labels.index(label)]

    def figures(self, ranker: Ranker, among: np.ndarray | None = None) -> Figures:
        """They hold only for cases `among` those asked for, which must be the last."""
        return self._figures(self._logits(ranker, self._log, 0 if among is None else int(among.argmax())))

    def against_chance(self, ranker: Ranker) -> tuple[Figures, Figures, np.ndarray]:
        """Its figures; how much worse it does with the items shuffled; and where that is known."""
        items = self._log.items.copy()
        np.random.default_rng(0).shuffle(items[-len(self.users) :])
        own, shuffled = (self._logits(ranker, log, 0) for log in (self._log, replace(self._log, items=items)))

        def lead(among: np.ndarray) -> dict[str, float | None]:
            with_own, without = (auc(logits[among], self.happened[among]) for logits in (own, shuffled))
            return {"lead": None if with_own is None or without is None else with_own - without}

        return self._figures(own), lead, np.ones(len(own), bool)

    def _logits(self, ranker: Ranker, log: ImpressionLog, first_case: int) -> np.ndarray:
        count = int(self._slates[-1] + 1 - self._slates[first_case])
        found = scores_of_last(count, unseen_slates(ranker, log), ranker, self._progress)
        return np.concatenate([np.zeros(first_case), *(one.scores for one in found)])

    def _figures(self, logits: np.ndarray) -> Figures:
        return lambda among: figures_of(logits[among], self.happened[among], self._slates[among])
