"""The rest of a run on an impression log: replay it, fit the head, test it, and learn the newest rows too.

The network and the other sources that are fitted on events know the answers of the slates that they have
learned. So the log is replayed in periods, and each period gets its signals from the events before it.
"""

import logging
import time
import uuid
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from ...errors import InputError
from ...events import NO_ACTION
from ...logs.event_log import Column
from ...logs.impression_log import ImpressionLog
from ...networks.settings import Settings
from ...scoring.head import Head
from ...scoring.outputs import Labels
from ...scoring.stages import Stages
from ...signals.boundary import NO_LOG
from ...signals.clock import pace_of
from ...signals.counters.layout import THRESHOLD
from ...signals.counters.live import LiveCounters
from ...signals.retriever import Blend
from ...signals.source import Source, Sources
from ...signals.sources import SOURCES
from ...signals.sources.actions import ActionMix
from ...signals.sources.blended import Evidence
from ...signals.sources.counters import Counters
from ...signals.sources.features import Features
from ...signals.sources.frequency import Frequency
from ...signals.sources.meaning import Meaning
from ...signals.sources.network import NetworkOutputs
from ...signals.sources.preference import Preference
from ...signals.sources.search import Search
from ...storage.model import Model
from ...training.head.fitting import Parts
from ...training.head.mixing import LAYERS, NETWORK, PARTS, TREES, calibrate, fit_mix
from ...training.head.objective import FEW_LABELS, Rows
from ...training.head.selection import earning_sources
from ...training.options import RARE_REPEATS, TrainOptions
from ...training.progress import Progress
from ...training.sequences.dataset import Dataset
from ...training.sequences.network import TrainedNetwork
from ...training.sequences.past import Past
from ...training.sequences.plans import Shape
from ...training.sequences.splits import Holdout, learnable, with_last_held_out
from ..data import Data
from .evaluation import evaluate, leaks
from .logs import as_events, rows_of, scale_of, users_of_rows, with_labels_wanted, with_thresholds
from .planning import plan_counters
from .replay import StoredEvents, boundary_of, replay
from .retrieval import with_retrieval
from .splits import split

_PERIODS = 4  # of the slates that the head is first fitted on
_LEAST_GROWTH = 1.1  # the sources are fitted again once there are so many times the events
_FIRST_SHARE = 0.2  # the network starts with the first period that has so much of the events before it
_CATCH_UP_RATES = 0.5, 0.2
_ALWAYS_KEPT = "counters", "features", "search"  # they are what lets a request have their fields
_AHEAD = (
    "The log ends in the future. Times with no zone are read as UTC; give local times their zone, or the "
    "newest rows will seem fresher than what a server is told."
)
_log = logging.getLogger(__name__)


class OutcomesTraining:
    def __init__(self, log: ImpressionLog, data: Data, options: TrainOptions, progress: Progress) -> None:
        if options.target_actions and not data.events:
            raise InputError("--target-actions is for event logs; an impression log predicts each --label")
        log.require_both_values()
        self._cuts = cuts = split(log, tested=options.split != "none")
        learned = slice(log.offsets[cuts.validation])
        by_value = {name: scale_of(amounts[learned]) for name, amounts in log.amounts.items()}
        scales = np.array([by_value.get(label, (0.0, 0.0, 0.0)) for label in log.labels])
        log = with_thresholds(log, {name: scale[THRESHOLD] for name, scale in by_value.items()})
        self.log, self._options, self._progress, self._beside = log, options, progress, data.events
        events = Dataset.of(as_events(log, data.events), data.items, with_labels_wanted(options, log.labels))
        items = events.items.with_text(data.items, options.text_model, progress)
        # Any item may be shown, so none is hidden for its lack of events.
        self._events = replace(events, items=items._replace(listed=np.ones_like(items.listed)))
        self._settings = _settings(log, events, bool(data.users), options)

        layout, self._slates = plan_counters(log, items, data.items, data.users, cuts.validation, scales)
        if data.events:
            bare = bool((data.events.actions == NO_ACTION).any())
            layout = replace(layout, counts_plain_events=False, no_action_is_label=not bare)
        self._counts = LiveCounters(layout, items.vocabulary)
        self._counts.state.clock.pace[:] = pace_of(log.moments)
        self._counters = Counters(self._counts.layout, {}, NO_LOG, uuid.uuid4().hex).reading(self._counts)
        self._preference = Preference.of(items.tags, items.tag_names, items.rarities)
        features = Features.of(log.features, learned) if log.features else None
        self._of_requests = {
            "features": features,
            "search": Search.of(items.records()) if log.searches else None,
            "meaning": Meaning(items.text) if log.searches and items.text else None,
        }
        self._stored = StoredEvents(data.events, items.vocabulary, self._settings, layout)
        self._replayed = replay(self._counts, log, self._slates, self._stored, features, cuts.fitted)
        self._warnings = [
            *leaks(log, self._slates, cuts.validation),
            *[_AHEAD] * bool(log.moments[-1] > time.time()),
        ]
        for warning in self._warnings:
            _log.warning(warning)

        rows = np.linspace(log.offsets[cuts.fitted], log.offsets[cuts.validation], _PERIODS, endpoint=False)
        self._starts = [
            *np.unique([*log.offsets.searchsorted(rows, "right") - 1, cuts.validation]).tolist(),
            cuts.test,
        ]
        counts = [len(learnable(events, self._ends_at(start))) for start in self._starts[:-1]]
        self._network_start = self._starts[int(np.argmax(np.array(counts) >= _FIRST_SHARE * counts[-1]))]
        first = with_last_held_out(
            events, self._ends_at(self._network_start), np.random.default_rng(options.seed)
        )
        self.first = Past(self._events, first, self._settings, options)
        self.shape = Shape.of(events, self._ends_at(cuts.test))
        self._past: Past | None = None  # the newest that the sources were fitted on
        self._network_knows = 0  # how many events

    def contents(self) -> list[np.ndarray]:
        return [
            *self._events.contents(),
            *self._slates,
            *self._counts.layout.fixed,
            *(x.codes if isinstance(x, Column) else x for x in self.log.features.values()),
        ]

    def finish(self, network: TrainedNetwork) -> Model:
        cuts, options = self._cuts, self._options
        names = list(self._sources(self.first, None))
        rows = self._rows_for(network, names)
        stages = self._stages(self.first, names)
        fitted, held_out = (
            self._between(rows, cuts.fitted, cuts.validation),
            self._between(rows, cuts.validation, cuts.test),
        )
        parts = Parts.fit(fitted, held_out, len(NetworkOutputs().signals), options, self._progress)
        labels = float(fitted.outcomes[:, 0].sum())
        weights = _mix(parts, held_out, labels)

        optional = {name: own for name, own in stages.sources.columns.items() if name not in _ALWAYS_KEPT}
        # A few held-out labels would choose by chance. The head is then about linear, and hardly overfits.
        judged = self._between(rows, cuts.fitted, cuts.test) if labels < FEW_LABELS else held_out
        kept, worth = earning_sources(
            parts.calibrated(weights, judged), parts.fitted.exposure(judged), judged, optional
        )
        names = [name for name in names if name in kept or name in _ALWAYS_KEPT]
        columns = np.r_[tuple(stages.sources.columns[name] for name in names)]
        rows, weights[:, NETWORK] = rows.with_columns(columns), weights[:, NETWORK] * ("network" in kept)
        del fitted, held_out, judged
        head = self._head_until(cuts.test, rows, names, parts, weights)

        report: dict[str, Any] = {
            "labels": self.log.labels,
            "values": list(self.log.amounts),
            "split": "none",
            "model": None,
        }
        if cuts.test < cuts.end:
            past = self._read_period(rows, network, names, cuts.test, cuts.end)
            test, earlier = (
                self._between(rows, cuts.test, cuts.end),
                self._between(rows, cuts.validation, cuts.test),
            )
            new = ~np.isin(
                self.log.items[self.log.offsets[cuts.test] :], self.log.items[: self.log.offsets[cuts.test]]
            )
            users = users_of_rows(self.log, cuts.test)
            report |= {"split": "time"} | evaluate(self._stages(past, names, head), test, earlier, new, users)
            head = self._head_until(cuts.end, rows, names, parts, weights)
        next(self._replayed, None)  # which counts the last slates
        del rows

        past = self._advance(network, cuts.end, trains=True)
        boundary = boundary_of(self._slates, self.log.item_ids, time.time())
        self._counts.state.clock.settle()
        self._counters = replace(self._counters, snapshot=self._counts.contents(), boundary=boundary)
        report |= {"warnings": self._warnings, "counters_most_bytes": self._counts.most_bytes()}
        report |= {"parts": dict(zip(PARTS, weights[0].tolist(), strict=True))}
        report |= {"sources": {name: {"kept": name in kept, "worth": nats} for name, nats in worth.items()}}
        self._progress("Fitting the retriever", 0)
        model = network.model(self._stages(past, names, head), past, report)
        model, recall = with_retrieval(model, self.log, self._beside, network.learner.device, options)
        return replace(model, report=report | {"shortlist_recall": recall})

    def _rows_for(self, network: TrainedNetwork, names: list[str]) -> Rows:
        """The rows from the first fitted slate on. Those before the test have their signals."""
        log, first = self.log, self._cuts.fitted
        shape = len(log.items) - log.offsets[first], self._stages(self.first, names).sources.width
        rows = rows_of(log, self._counts.layout.units, np.zeros(shape, np.float32))
        for start, stop in pairwise(self._starts):
            self._read_period(rows, network, names, start, stop)
        return rows

    def _read_period(
        self, rows: Rows, network: TrainedNetwork, names: list[str], start: int, stop: int
    ) -> Past:
        """Fill in these slates' signals, as a server would read them. Returns the past behind those."""
        with_network = "network" in names and start >= self._network_start
        past = self._advance(network, start, trains=with_network)
        stages = self._stages(past, [name for name in names if name != "network" or with_network])
        known = stages.known_to_network
        queries = (slate.query(known, self._settings) for slate in islice(self._replayed, stop - start))
        signals, at = self._between(rows, start, stop).signals[:, -stages.sources.width :], 0
        with network.scorer(stages, past) as scorer:
            for done, found in enumerate(scorer.score_all(queries), start):
                signals[at : (at := at + len(found.rows))] = found.signals
                if done % 1_000 == 0:
                    self._progress("Counting" if done < self._cuts.test else "Testing", done / self._cuts.end)
        return past

    def _advance(self, network: TrainedNetwork, slate: int, trains: bool) -> Past:
        """The events before a slate, unless they are hardly more than last time. The network learns them."""
        past = Past(
            self._events, Holdout(self._ends_at(slate), self.first.targets[:0]), self._settings, self._options
        )
        count, is_last = past.frequencies.sum(), slate == self._cuts.end
        if self._past is None or is_last or count > _LEAST_GROWTH * self._past.frequencies.sum():
            self._past = past
        if trains and (count := self._past.frequencies.sum()) > self._network_knows:
            network.catch_up(self._past, _CATCH_UP_RATES, self._options.tries_term)
            self._network_knows = count
        return self._past

    def _sources(self, past: Past, names: list[str] | None) -> dict[str, Source]:
        """Fit the named sources, or else all that can be. The network is first, and the counters last."""
        known = (past.frequencies > 0) | self._events.items.described
        # An event log's own actions are numbered after the labels.
        actions = range(1 + len(self.log.labels), 1 + len(self._settings.actions))
        own = {
            "network": NetworkOutputs(np.append(known, True)),
            "evidence": Evidence(),
            "frequency": Frequency(),
            "preference": self._preference,
            "actions": ActionMix.of(past.events, actions),
        }
        found = (
            own
            | self._of_requests
            | past.sources(SOURCES if names is None else names)
            | {"counters": self._counters}
        )
        return {name: source for name in names or found if (source := found[name])}

    def _stages(self, past: Past, names: list[str], head: Head | None = None) -> Stages:
        sources, labels = Sources(self._sources(past, names)), self.log.labels
        blend = Blend(term=float(self._options.tries_term and "network" in names))
        return Stages(
            past.retriever(blend),
            sources,
            head or Head.blank(len(labels), sources.width),
            Labels(labels, self._counts.layout.units),
        )

    def _head_until(self, stop: int, rows: Rows, names: list[str], parts: Parts, weights: np.ndarray) -> Head:
        """Fitted again on all the slates before `stop`, and calibrated on the newest of them."""
        cuts, network_signals = self._cuts, len(NetworkOutputs().signals) * ("network" in names)
        learned = self._between(rows, cuts.fitted, stop)
        parts = parts.refit(learned, network_signals, weights, self._options.seed, self._progress)
        return parts.calibrated(weights, self._between(rows, stop - (cuts.test - cuts.validation), stop))

    def _between(self, rows: Rows, start: int, stop: int) -> Rows:
        return rows.between(start - self._cuts.fitted, stop - self._cuts.fitted)

    def _ends_at(self, slate: int) -> np.ndarray:
        return self._events.ends_before(self.log.moments[slate] if slate < self._cuts.end else np.inf)


def _mix(parts: Parts, rows: Rows, labels: float) -> np.ndarray:
    """The calibrated weights [labels, PARTS], as fitted on rows that no part has seen."""
    found = np.zeros((*rows.outcomes.shape, len(PARTS)), np.float32)
    found[..., LAYERS], found[..., TREES] = parts.alone(LAYERS, rows), parts.alone(TREES, rows)
    found[..., NETWORK] = rows.signals[:, None, : parts.network_signals]
    weights = fit_mix(found, parts.fitted.exposure(rows), rows, labels)
    factors, _ = calibrate((found * weights).sum(2, np.float64), rows, stretch=True)
    return weights * factors[:, None]


def _settings(log: ImpressionLog, events: Dataset, has_user_file: bool, options: TrainOptions) -> Settings:
    users = log.users.astype(np.int64).repeat(np.diff(log.offsets))
    pairs = (users * len(log.item_ids) + log.items)[log.outcomes.any(1)]
    repeats = 1 - len(np.unique(pairs)) / max(1, len(pairs))
    return options.settings(
        actions=events.actions,
        dislikes=events.dislikes,
        exclude_seen=bool(repeats < RARE_REPEATS),
        context=tuple(log.context),
        has_user_file=has_user_file,
    )
