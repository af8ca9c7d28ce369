"""A retraining run: learn the new data but for the newest, be judged on that, learn it too, and publish."""

import time
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ..attributes import HIDDEN_COLUMN
from ..disk import scratch_folder
from ..embeddings.placement import serving_table
from ..ranker import Ranker
from ..storage.folder import add_version, writing_to
from ..storage.model import Model
from . import verdict
from .comparing import Trial, as_differences, with_intervals
from .intervals import Jackknife
from .learner import Learner
from .options import TrainOptions
from .origin import Origin

HELD_OUT_SHARE, FEWEST_HELD_OUT = 0.25, 10
_INHERITED = "recipe", "size"  # of a report


class TooFew(Exception):
    """The new data, which the message counts, cannot judge a version."""


class Update(Protocol):
    """A version's new data, as its task has cut it."""

    @property
    def options(self) -> TrainOptions: ...
    @property
    def trial(self) -> Trial: ...
    @property
    def new(self) -> int:
        """How many events or rows are new."""
        ...

    @property
    def held_out(self) -> int:
        """How many of the trial's last cases the candidate does not learn."""
        ...

    @property
    def refusal(self) -> str | None:
        """What is wrong with the data itself."""
        ...

    def learner(self, scratch: Path) -> AbstractContextManager[Learner]: ...
    def candidate(self, learner: Learner) -> Model: ...
    def final(self, learner: Learner) -> Model: ...
    def report(self, parent: dict[str, Any]) -> dict[str, Any]:
        """The task's own fields of the report. Its `log` counts all that has been learned."""
        ...


class Outcome(NamedTuple):
    version: int | None  # None if it added none
    reason: str | None  # why it added none, or why that is refused


def retrain(update: Update, live: Ranker, folder: Path, origin: Origin) -> Outcome:
    with writing_to(folder), scratch_folder(folder) as scratch, update.learner(scratch) as learner:
        report = _judge(update, update.candidate(learner), live)
        model, parent = update.final(learner), live.model.report
        report |= update.report(parent) | {name: parent[name] for name in _INHERITED if name in parent}
        report["log"] |= {
            "items": len(model.vocabulary),
            "last": None if origin.end is None else int(origin.end // 1),
        }
        report |= {"exclude_seen": model.settings.exclude_seen, "trained_at": int(time.time())}
        report |= {"options": asdict(update.options), "origin": asdict(origin)}
        refusal = report["retrained"]["refusal"]
        return Outcome(add_version(folder, replace(model, report=report), refusal), refusal)


def ranker_of(model: Model, device: torch.device, options: TrainOptions) -> Ranker:
    """A ranker for a model that is not a version yet. It is judged on a past in which nothing was hidden."""
    if attributes := model.attributes:
        columns = {name: column for name, column in attributes.columns.items() if name != HIDDEN_COLUMN}
        model = replace(model, attributes=attributes._replace(columns=columns))
    popularity = model.popularity
    table = serving_table(model.vectors, popularity.order, popularity.counts, device, options.cache_rows)
    return Ranker(model, 0, table)


def _judge(update: Update, candidate: Model, live: Ranker) -> dict[str, Any]:
    """Compare the two versions on the trial's last cases. Returns the report's part on that."""
    trial = update.trial
    newest = np.arange(len(trial.users)) >= len(trial.users) - update.held_out
    figures, lead, telling = trial.against_chance(live)
    before = Jackknife(figures, trial.users, newest)
    with ranker_of(candidate, live.scorer.table.device, update.options) as ranker:
        after = Jackknife(trial.figures(ranker, newest), trial.users, newest)
    leads = after.lead_over(before)
    name = next(name for name in trial.deciding if name in leads)
    refusal = (
        update.refusal
        or verdict.if_senseless(lead, trial.users, trial.moments, telling & ~newest, telling & newest)
        or verdict.if_worse(name, leads[name], before.whole[name] or 0)
    )
    retrained = {"parent": live.version, "refusal": refusal, "parent_model": with_intervals(before)}
    retrained |= {"differences": as_differences(leads), "new": update.new}
    return {
        trial.unit: update.held_out,
        "split": "time",
        "model": with_intervals(after),
        "retrained": retrained,
    }
