"""A retraining run: learn the new events but for the newest, be judged on those, learn them too, publish."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..disk import scratch_folder
from ..feed import Erasures, Fact
from ..logs.erased import log_after
from ..logs.event_log import EventLog, ItemFile
from ..logs.impression_log import ImpressionLog
from ..ranker import Ranker
from ..storage.folder import add_version, writing_to
from ..storage.model import Model
from ..training.options import TrainOptions
from ..training.origin import Origin, options_in
from ..training.progress import Progress
from . import verdict
from .evaluation import as_differences, with_intervals
from .event_trial import EventTrial, at_most, targets_after
from .event_update import EventUpdate
from .impression_trial import ImpressionTrial, first_after
from .impression_update import ImpressionUpdate, ranker_of, without_erased
from .intervals import Jackknife
from .later import Log, end_of_training, in_terms_of

_HELD_OUT_SHARE, _FEWEST_HELD_OUT = 0.25, 10
_MOST_TARGETS, _MOST_ROWS = 3_000, 100_000


class Outcome(NamedTuple):
    version: int | None  # None if it added none
    reason: str | None  # why it added none, or why that is refused


class Retraining:
    def __init__(
        self,
        folder: Path,
        live: Ranker,
        files: tuple[ItemFile | None, ItemFile | None],
        origin: Origin,
        erasures: Erasures,
        progress: Progress,
    ) -> None:
        """files: of items and of users. `origin` is the new version's."""
        self._folder, self._live, self._files, self._origin = folder, live, files, origin
        self._erasures, self._progress = erasures, progress
        self._device = live.scorer.table.device
        self._options: TrainOptions = replace(options_in(live.model.report), device=str(self._device))

    def run(self, log: Log, unslated: Sequence[Fact] = ()) -> Outcome:
        end = end_of_training(self._live, log)  # first, as a log with no times is known by its first rows
        log = log_after(self._erasures, log)
        if not (log.moments > end).any():
            return Outcome(None, f"nothing is new since version {self._live.version}")
        with writing_to(self._folder), scratch_folder(self._folder) as scratch:
            if isinstance(log, EventLog):
                return self._on_events(log, end, scratch)
            return self._on_impressions(log, end, unslated, scratch)

    def _on_events(self, log: EventLog, end: float, scratch: Path) -> Outcome:
        new, targets = np.flatnonzero(log.moments > end), targets_after(log, end, self._live)
        # Where times tie, each user's last events count as the newest.
        to_go = log.offsets[log.offsets.searchsorted(new, "right")] - new
        count = int(len(new) * min(_HELD_OUT_SHARE, _MOST_TARGETS / max(1, len(targets))))
        held_out = new[np.lexsort([-to_go, log.moments[new]])[len(new) - count :]]
        judged = np.intersect1d(targets, held_out)
        if len(judged) < _FEWEST_HELD_OUT:
            return self._too_few(len(new), "events")
        cases = np.append(at_most(_MOST_TARGETS // 3, np.setdiff1d(targets, held_out)), judged)
        options = self._options
        if log.timed and Origin.in_report(self._live.model.report).end is None:
            options = self._options = replace(options, without=(*options.without, "time"))
        update = EventUpdate(self._live.model, log, end, self._files[0], options)
        with update.learner(scratch) as learner:
            candidate = update.learn(learner, held_out, self._progress)
            report = self._judge(candidate, EventTrial(log, cases, self._progress), len(judged))
            return self._publish(update.learn(learner, held_out[:0], self._progress), report, log, len(new))

    def _on_impressions(
        self, log: ImpressionLog, end: float, unslated: Sequence[Fact], scratch: Path
    ) -> Outcome:
        assert self._live.counters
        # Both versions start from this snapshot.
        self._live.model = without_erased(self._live.model, self._erasures)
        log, first = in_terms_of(self._live.counters.layout, log), first_after(log, end)
        new, label, old = (
            len(log.items) - int(log.offsets[first]),
            log.labels[0],
            self._live.model.report["log"],
        )
        cut = int(log.offsets.searchsorted(len(log.items) - min(_HELD_OUT_SHARE * new, _MOST_ROWS)))
        judged = log.outcomes[log.offsets[cut] :, 0]
        if min(judged.sum(), (~judged).sum()) < _FEWEST_HELD_OUT:
            return self._too_few(new, "rows")
        update = ImpressionUpdate(self._live.model, log, self._files, self._options, unslated, self._erasures)
        with update.learner(scratch) as learner:
            trial = ImpressionTrial(log, first, label, self._progress)
            jumped = verdict.if_rate_jumped(label, trial.happened, old["labels"][label] / old["rows"])
            report = self._judge(update.learn(learner, cut, self._progress), trial, len(judged), jumped)
            model = update.counted(update.learn(learner, len(log.users), self._progress))
            return self._publish(model, report | {"labels": log.labels}, log, new)

    def _judge(
        self, candidate: Model, trial: EventTrial | ImpressionTrial, held_out: int, refusal: str | None = None
    ) -> dict[str, Any]:
        """On the trial's last cases. Returns the report's part on that."""
        newest = np.arange(len(trial.users)) >= len(trial.users) - held_out
        figures, lead, telling = trial.against_chance(self._live)
        before = Jackknife(figures, trial.users, newest)
        with ranker_of(candidate, self._device, self._options) as ranker:
            after = Jackknife(trial.figures(ranker, newest), trial.users, newest)
        leads = after.lead_over(before)
        name = next(name for name in trial.deciding if name in leads)
        refusal = (
            refusal
            or verdict.if_senseless(lead, trial.users, [telling & ~newest, telling & newest])
            or verdict.if_worse(name, leads[name], before.whole[name] or 0)
        )
        retrained = {"parent": self._live.version, "refusal": refusal, "parent_model": with_intervals(before)}
        retrained["differences"] = as_differences(leads)
        return {trial.unit: held_out, "split": "time", "model": with_intervals(after), "retrained": retrained}

    def _publish(self, model: Model, report: dict[str, Any], log: Log, new: int) -> Outcome:
        summary = dict(self._live.model.report["log"])  # it stays that of all that has been learned
        summary["events" if isinstance(log, EventLog) else "rows"] += new
        if isinstance(log, ImpressionLog):
            counts = zip(log.labels, log.outcomes[-new:].sum(0).tolist(), strict=True)
            summary["labels"] = {label: summary["labels"][label] + count for label, count in counts}
        summary |= {
            "items": len(model.vocabulary),
            "last": None if self._origin.end is None else int(self._origin.end // 1),
        }
        report["retrained"]["new"] = new
        report |= {
            "exclude_seen": model.settings.exclude_seen,
            "log": summary,
            "trained_at": int(time.time()),
        }
        report |= {"options": asdict(self._options), "origin": asdict(self._origin)}
        refusal = report["retrained"]["refusal"]
        return Outcome(add_version(self._folder, replace(model, report=report), refusal), refusal)

    def _too_few(self, new: int, unit: str) -> Outcome:
        return Outcome(
            None, f"the {new:,} {unit} since version {self._live.version} are too few to judge a new one by"
        )
