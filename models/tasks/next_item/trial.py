"""Trying versions on later events. Each is predicted from all of its user's events before it."""

from functools import partial

import numpy as np

from ...catalogue.vocabulary import UNKNOWN
from ...logs.event_log import EventLog
from ...networks.history import positions_in
from ...ranker import Ranker
from ...scoring.actions import is_wanted
from ...scoring.choice import best_first
from ...signals.source import UNLISTED
from ...training.histories import Histories
from ...training.intervals import Figures
from ...training.origin import options_in
from ...training.progress import Progress
from .evaluation import METRICS

_DECOYS = 8


def targets_after(log: EventLog, end: float, ranker: Ranker) -> np.ndarray:
    """The later events that the version is meant to predict, and that follow another."""
    settings, targeted = ranker.settings, options_in(ranker.model.report).target_actions
    by_action = np.array([not targeted, *(is_wanted(settings, name) for name in log.action_names)])
    return np.flatnonzero(
        (log.moments > end) & (positions_in(np.diff(log.offsets)) > 0) & by_action[log.actions]
    )


def at_most(count: int, targets: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(targets)[:count])


class EventTrial:
    unit, deciding = "targets", ("ndcg@10",)

    def __init__(self, log: EventLog, targets: np.ndarray, progress: Progress) -> None:
        self._log, self._targets, self._progress = log, targets, progress
        self.users, self.moments = log.offsets.searchsorted(targets, "right") - 1, log.moments[targets]

    def figures(self, ranker: Ranker, among: np.ndarray | None = None) -> Figures:
        """A ranker's figures, which hold only for cases `among` those asked for."""
        ranks = self._ranks(ranker, self._log.items[self._targets, None], among)
        return partial(_means, ranks[:, 0])

    def against_chance(self, ranker: Ranker) -> tuple[Figures, Figures, np.ndarray]:
        """Its figures; how much better it ranks a user's next item than another's; and where that is known.

        Only items that are new to the user count, since repeats survive even a mix-up of ids.
        """
        log, random = self._log, np.random.default_rng(0)
        answers = log.items[self._targets]
        seen = [log.items[slice(*span)] for span in zip(log.offsets[self.users], self._targets, strict=True)]
        known = ranker.model.vocabulary.rows(log.item_ids) != UNKNOWN
        fresh = known[answers] & [answer not in own for answer, own in zip(answers, seen, strict=True)]
        decoys = answers.copy()
        for case in np.flatnonzero(fresh):
            drawn = random.choice(answers[fresh], _DECOYS)
            decoys[case] = next((item for item in drawn if item not in seen[case]), answers[case])
        ranks = self._ranks(ranker, np.stack([answers, decoys], 1))
        leads = np.diff(-1 / np.log2(1 + ranks))[:, 0]
        return partial(_means, ranks[:, 0]), lambda among: {"lead": leads[among].mean()}, fresh

    def _ranks(self, ranker: Ranker, items: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """The rank of each of items [cases, n] in its case, from 1; infinite if it is not listed."""
        cases = np.arange(len(items)) if among is None else np.flatnonzero(among)
        asked = zip(self.users[cases].tolist(), self._targets[cases].tolist(), strict=True)
        histories, rows = Histories(self._log), ranker.model.vocabulary.rows(self._log.item_ids)[items]
        rows[rows == UNKNOWN] = UNLISTED  # which no ranking holds
        queries = (ranker.resolve(histories.request(*case, ranker.settings)).query for case in asked)
        ranks, label = np.full(items.shape, np.inf), f"Measuring version {ranker.version or 'to be'}"
        for done, (case, found) in enumerate(zip(cases, ranker.scorer.score_all(queries), strict=True)):
            places, which = np.nonzero(found.rows[best_first(found.scores)[1], None] == rows[case])
            ranks[case, which] = 1 + places
            self._progress(label, done / len(cases))
        return ranks


def _means(ranks: np.ndarray, among: np.ndarray) -> dict[str, float | None]:
    return {name: float(gain(ranks[among]).mean()) for name, gain in METRICS.items()}
