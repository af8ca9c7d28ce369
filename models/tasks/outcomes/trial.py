"""Trying any version on later slates. Each is scored as a server would, before it is counted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...catalogue.vocabulary import UNKNOWN, subset
from ...errors import InputError
from ...logs.event_log import EventLog
from ...logs.impression_log import ImpressionLog
from ...ranker import Ranker
from ...requests.rank import Request
from ...scoring.batch import Query
from ...scoring.outputs import Labels
from ...scoring.scorer import Scores
from ...signals.counters.layout import THRESHOLD
from ...signals.counters.state import Slates
from ...strings import Strings
from ...training.histories import Histories
from ...training.intervals import Figures
from ...training.items import Items
from ...training.measures import auc, figures_of, figures_of_value
from ...training.progress import Progress
from .logs import as_events, in_terms_of, scale_of, slates_from, users_of_rows, with_labels
from .planning import slates_of
from .replay import StoredEvents, replay

_OF_PROBABILITIES = "log_loss", "calibration", "rmse"
_UNSCORED = -1e9


def first_after(log: ImpressionLog, end: float) -> int:
    return int(log.moments.searchsorted(end, "right"))


def unseen_slates(ranker: Ranker, log: ImpressionLog) -> tuple[ImpressionLog, Slates]:
    """Those that the version's snapshot lacks: as a log, and as its counters take them."""
    counters = ranker.model.stages.counters
    assert counters
    log = slates_from(in_terms_of(counters.layout, log), first_after(log, counters.boundary.end))
    slates = slates_of(log, Items.of(log.item_ids, None, False), counters.layout.context)
    return log, slates._replace(rows=ranker.model.vocabulary.rows(log.item_ids)[log.items])


def scores_of_last(
    count: int,
    log: ImpressionLog,
    slates: Slates,
    events: EventLog | None,
    ranker: Ranker,
    progress: Progress,
) -> Iterator[Scores]:
    """Starts the ranker's counters again from its snapshot, and leaves them with every slate counted."""
    model, counters = ranker.model, ranker.counters
    assert model.stages.counters and counters
    counters.restore(model.stages.counters.snapshot)
    stored = StoredEvents(events, model.vocabulary, model.settings, counters.layout)

    def queries() -> Iterator[Query]:
        for done, slate in enumerate(
            replay(counters, log, slates, stored, model.stages.features, len(slates.users) - count)
        ):
            yield slate.query(model.stages.known_to_network, model.settings)
            if done % 100 == 0:
                progress(f"Measuring version {ranker.version or 'to be'}", done / count)

    return ranker.scorer.score_all(queries())


class ImpressionTrial:
    unit, deciding = "rows", ("ndcg@10", "auc")

    def __init__(
        self, log: ImpressionLog, events: EventLog | None, first: int, label: str, progress: Progress
    ) -> None:
        """The cases are the rows from the slate `first` on."""
        if label not in log.labels:
            raise InputError(f"the version has the label {label!r}, and the log has {', '.join(log.labels)}")
        self._log, self._events, self._label, self._progress = log, events, label, progress
        sizes = np.diff(log.offsets[first:])
        self.users, self._slates = users_of_rows(log, first), np.arange(len(sizes)).repeat(sizes)
        self.moments = log.moments[first:].repeat(sizes)
        self.happened = log.outcomes[log.offsets[first] :, log.labels.index(label)]
        self._amounts = log.amounts[label][log.offsets[first] :] if label in log.amounts else None
        if self._amounts is not None:
            self.happened = self._amounts >= scale_of(self._amounts)[THRESHOLD]

    def figures(self, ranker: Ranker, among: np.ndarray | None = None) -> Figures:
        """A ranker's figures, which hold only for cases `among` those asked for."""
        figures = self._figures(self._logits(ranker, self._log, 0 if among is None else int(among.argmax())))
        if ranker.counters and self._label in ranker.counters.layout.labels:
            return figures
        # Its scores order the items, but are not this label's logits.
        return lambda among: {name: x for name, x in figures(among).items() if name not in _OF_PROBABILITIES}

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
        if not ranker.counters:
            return np.concatenate([np.zeros(first_case), *self._by_history(ranker, log, count)])
        labels = ranker.counters.layout.labels
        column = labels.index(self._label) if self._label in labels else 0
        # The log need not have the version's other labels.
        log = with_labels(log, ranker.counters.layout)
        found = scores_of_last(count, *unseen_slates(ranker, log), self._events, ranker, self._progress)
        _, _, head, outputs = ranker.model.stages
        assert isinstance(outputs, Labels)
        logits = (
            outputs.scores(head.logits(np.asarray(x.signals)), column) if column else x.scores for x in found
        )
        return np.concatenate([np.zeros(first_case), *logits])

    def _by_history(self, ranker: Ranker, log: ImpressionLog, count: int) -> Iterator[np.ndarray]:
        """The last slates' scores, from each user's earlier labels and events. Unknown items come last."""
        events, ids = as_events(log, self._events), Strings.of(log.item_ids)
        histories, rows = Histories(events), ranker.model.vocabulary.find(ids)
        slates = range(len(log.users) - count, len(log.users))

        def query(slate: int) -> Query:
            start, stop = events.offsets[log.users[slate] : log.users[slate] + 2].tolist()
            stop = start + int(events.moments[start:stop].searchsorted(log.moments[slate]))
            candidates = subset(ids, log.items[log.offsets[slate] : log.offsets[slate + 1]].astype(np.int64))
            request = Request(histories.between(start, stop), candidates, timestamp=float(log.moments[slate]))
            return ranker.resolve(request).query

        for slate, found in zip(slates, ranker.scorer.score_all(map(query, slates)), strict=True):
            by_row = dict(zip(found.rows.tolist(), found.scores.tolist(), strict=True)) | {UNKNOWN: _UNSCORED}
            yield np.array(
                [by_row[row] for row in rows[log.items[log.offsets[slate] : log.offsets[slate + 1]]].tolist()]
            )
            self._progress(f"Measuring version {ranker.version}", (slate - slates.start) / count)

    def _figures(self, logits: np.ndarray) -> Figures:
        def figures(among: np.ndarray) -> dict[str, float | None]:
            cases = self.happened[among], self._slates[among], self.users[among]
            if self._amounts is None:
                return figures_of(logits[among], *cases)
            return figures_of_value(logits[among], self._amounts[among], *cases)

        return figures
