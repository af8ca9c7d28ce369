"""Retraining on an impression log. The counters go on from the snapshot, and the head's layers are tuned."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...events import known_action
from ...feed import Erasures, Labelled, search_key, user_key
from ...logs.event_log import EventLog, context_at
from ...logs.impression_log import ImpressionLog
from ...ranker import Ranker
from ...signals.counters.live import LiveCounters
from ...signals.sources.counters import Counters
from ...storage.model import Model
from ...training import verdict
from ...training.head.layers import tune_layers
from ...training.head.mixing import calibrate
from ...training.learner import Learner
from ...training.options import TrainOptions
from ...training.progress import Progress
from ...training.retraining import FEWEST_HELD_OUT, HELD_OUT_SHARE, TooFew, ranker_of
from ...training.sequences.update import SequenceUpdate
from ..data import Data
from .grown_layout import grown_layout
from .logs import as_events, in_terms_of, rows_of, with_labels_wanted
from .replay import boundary_of
from .retrieval import with_retrieval
from .trial import ImpressionTrial, first_after, scores_of_last, unseen_slates

_MOST_HELD_OUT = 100_000  # rows
_LATE_SECONDS = 90 * 86_400  # a label may come so long after its impression


class OutcomesUpdate:
    def __init__(
        self,
        live: Ranker,
        log: ImpressionLog,
        data: Data,
        options: TrainOptions,
        erasures: Erasures,
        progress: Progress,
    ) -> None:
        assert live.model.stages.counters
        counters, report = live.model.stages.counters, live.model.report
        self._log = log = in_terms_of(counters.layout, log)
        self._first = first = first_after(log, counters.boundary.end)
        self.new = len(log.items) - int(log.offsets[first])
        self._cut = int(
            log.offsets.searchsorted(len(log.items) - min(HELD_OUT_SHARE * self.new, _MOST_HELD_OUT))
        )
        judged, label = log.outcomes[log.offsets[self._cut] :, 0], log.labels[0]
        if min(judged.sum(), (~judged).sum()) < FEWEST_HELD_OUT:
            raise TooFew(f"{self.new:,} rows")
        self.options, self.held_out, self._events, self._progress = (
            options,
            len(judged),
            data.events,
            progress,
        )
        self.trial = ImpressionTrial(log, data.events, first, label, progress)
        self.refusal = None
        if label not in log.amounts:
            usual = report["log"]["labels"][label] / report["log"]["rows"]
            self.refusal = verdict.if_rate_jumped(label, self.trial.happened, usual)

        counters = _amended(
            counters, live.model, _earlier_labels(log, first, counters.boundary.end), erasures
        )
        live.model = _with_counters(live.model, counters)  # so that both versions start from the same counts
        # A version that learned no event log does not know what its actions mean.
        learned = as_events(log, None if counters.layout.counts_plain_events else data.events)
        self._sequences = SequenceUpdate(
            live.model, learned, counters.boundary.end, data.items, with_labels_wanted(options, log.labels)
        )
        items = self._sequences.data.items
        self._sequences.data = replace(
            self._sequences.data, items=items._replace(listed=np.ones_like(items.listed))
        )
        self._counters = replace(
            counters, layout=grown_layout(counters.layout, items, data.items, data.users, erasures)
        )
        self._head, self._learned_until = live.model.stages.head, first

    def learner(self, scratch: Path) -> AbstractContextManager[Learner]:
        return self._sequences.learner(scratch)

    def candidate(self, learner: Learner) -> Model:
        """Its counters are still the parent's, so that the trial can replay the new slates."""
        self._read(self._model(learner, self._sequences.new_from), learner)
        return self._learn(learner, self._cut)

    def final(self, learner: Learner) -> Model:
        model, old = self._learn(learner, len(self._log.users)), self._counters.boundary
        new = boundary_of(self._slates, model.vocabulary.ids.tolist(), time.time())
        if new.start <= old.end:
            new = new._replace(start=max(old.start, new.start), marks=np.union1d(old.marks, new.marks))
        if self._events:  # a server counts what follows the boundary
            self._counts.follow(_plain_labels(self._events, self._log.labels, old.start, new.start))
        self._counts.state.clock.settle()
        counted = replace(
            self._counters, snapshot=self._counts.contents(), boundary=new, token=uuid.uuid4().hex
        )
        model, self._recall = with_retrieval(
            _with_counters(model, counted), self._log, self._events, learner.device, self.options
        )
        return model

    def report(self, parent: dict[str, Any]) -> dict[str, Any]:
        log, before = self._log, parent["log"]
        counts = zip(log.labels, log.outcomes[-self.new :].sum(0).tolist(), strict=True)
        labels = {
            label: before["labels"][label] + count for label, count in counts if label not in log.amounts
        }
        learned = before | {"rows": before["rows"] + self.new, "labels": labels}
        return {"labels": log.labels, "log": learned, "shortlist_recall": self._recall}

    def _read(self, model: Model, learner: Learner) -> None:
        """Counts the new slates, and keeps the signals that each was met with."""
        log, sizes = self._log, np.diff(self._log.offsets[self._first :])
        with ranker_of(model, learner.device, self.options) as ranker:
            unseen, self._slates = unseen_slates(ranker, log)
            found = scores_of_last(len(sizes), unseen, self._slates, self._events, ranker, self._progress)
            signals = np.concatenate([np.asarray(one.signals) for one in found])
        assert ranker.counters
        self._counts, self._rows = ranker.counters, rows_of(log, self._counters.layout.units, signals)

    def _learn(self, learner: Learner, stop: int) -> Model:
        """The slates before `stop` that it has not learned yet."""
        self._progress("Learning the new rows", 0)
        fresh = self._rows.between(self._learned_until - self._first, stop - self._first)
        self._head, self._learned_until = tune_layers(self._head, fresh, self.options.seed), stop
        newest = self._rows.between(0, stop - self._first)
        self._head.linear[:, -1] += calibrate(self._head.logits(newest.signals), newest, stretch=False)[1]

        ends = self._sequences.data.ends_before(
            self._log.moments[stop] if stop < len(self._log.users) else np.inf
        )
        self._sequences.learn(learner, ends, self._progress)
        return self._model(learner, ends)

    def _model(self, learner: Learner, ends: np.ndarray) -> Model:
        model = _with_counters(self._sequences.model(learner, ends), self._counters)
        return replace(model, stages=model.stages._replace(head=self._head))


def _with_counters(model: Model, counters: Counters) -> Model:
    return replace(model, stages=model.stages.with_source("counters", counters))


def _amended(counters: Counters, model: Model, labels: Iterator[Labelled], erasures: Erasures) -> Counters:
    """Without what these users did up to their erasures, and with those of the labels that came late."""
    counts = LiveCounters(counters.layout, model.vocabulary, counters.boundary)
    counts.restore(counters.snapshot)
    counts.erase(erasures)
    counts.follow(labels)
    return replace(counters, layout=counts.layout, snapshot=counts.contents())


def _earlier_labels(log: ImpressionLog, first: int, end: float) -> Iterator[Labelled]:
    """The labels of the slates that the parent has counted, as far back as one may have come since."""
    start = log.offsets[log.moments.searchsorted(end - _LATE_SECONDS)]
    rows, labels = np.nonzero(
        log.outcomes[start : log.offsets[first]] & [x not in log.amounts for x in log.labels]
    )
    slates, keys = log.offsets.searchsorted(start + rows, "right") - 1, list(map(user_key, log.user_ids))
    for slate, item, label in zip(
        slates.tolist(), log.items[start + rows].tolist(), labels.tolist(), strict=True
    ):
        yield Labelled(
            keys[log.users[slate]],
            float(log.moments[slate]),
            log.item_ids[item],
            log.labels[label],
            context_at(log.context, slate),
            search_key(log.search_at(slate)),
        )


def _plain_labels(events: EventLog, labels: tuple[str, ...], start: float, stop: float) -> Iterator[Labelled]:
    """The events between two moments, which servers count and no slate holds."""
    actions = [None, *(known_action(name, labels) or name for name in events.action_names)]
    found = np.flatnonzero((events.moments >= start) & (events.moments < stop))
    for event, user in zip(
        found.tolist(), (events.offsets.searchsorted(found, "right") - 1).tolist(), strict=True
    ):
        item, action = events.item_ids[events.items[event]], actions[events.actions[event]]
        yield Labelled(user_key(events.user_ids[user]), float(events.moments[event]), item, action, None)
