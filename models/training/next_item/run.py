"""A training run: learn until validation stops improving, blend, test, learn the rest, publish."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...devices import choose_device
from ...logs.event_log import EventLog, ItemFile
from ...scoring.counts import Blend
from ...storage.folder import add_version, writing_to
from ..checkpoints import checkpoints_in
from ..learner import MakeEpoch, learner_for
from ..options import Recipe, TrainOptions
from ..origin import Origin
from ..progress import Progress
from ..trainer import Trainer, Validation, best_epoch
from .blending import FIRST_GUESS, fit_blend
from .dataset import Dataset
from .evaluation import by_model, evaluate, judge
from .loss import step_loss
from .past import Past
from .splits import Holdout, split
from .steps import Epoch, rows_per_step

_SETTLING_RATES, _CATCH_UP_RATES = (0.6, 0.3, 0.1), (0.3, 0.1)
_UNTESTED = {"model": None, "popularity": None}
_CHECK_SHORTLIST = 100


def train(
    log: EventLog,
    items: ItemFile | None,
    folder: Path,
    options: TrainOptions,
    *,
    origin: Origin | None = None,
    resume: bool = False,
    progress: Progress = lambda *_: None,
) -> tuple[int, dict[str, Any]]:
    """Add a version to `folder`. Returns its number and its report."""
    data = Dataset.of(log, items, options)
    validation, test = split(data, options.split, np.random.default_rng(options.seed))
    settings, recipe = data.settings(options, test.ends), _recipe(data, test.ends, options)
    step_rows = rows_per_step(recipe, options.max_history)

    def past(holdout: Holdout) -> Past:
        return Past(data, holdout, settings, "neighbours" not in options.without)

    def events_before(ends: np.ndarray) -> MakeEpoch:
        return partial(Epoch, data, ends, recipe, options.max_history)

    with (
        writing_to(folder),
        checkpoints_in(folder, options, data.contents(), resume) as checkpoints,
        learner_for(data.items, settings, recipe, options, step_rows, checkpoints.path) as learner,
    ):
        trainer = Trainer(
            learner, partial(step_loss, with_term="term" not in options.without), options, progress
        )
        now = past(validation)
        curve = trainer.learn(events_before(now.ends), _validation(trainer, now), checkpoints)

        progress("Fitting the blend", 0)
        with trainer.scorer(now.counts(FIRST_GUESS), now.frequencies) as scorer:
            blend = fit_blend(scorer, now)
        trainer.catch_up(events_before(test.ends), _SETTLING_RATES)

        report: dict[str, Any] = {"split": options.split, "exclude_seen": settings.exclude_seen, **_UNTESTED}
        if len(test.targets):
            progress("Testing", 0)
            now = past(test)
            with trainer.scorer(now.counts(blend), now.frequencies) as scorer:
                report |= evaluate(scorer, now)
        report |= {"log": log.summary(), "options": asdict(options), "trained_at": int(time.time())}
        report |= {"best_epoch": best_epoch(curve), "curve": curve}
        report |= {"origin": asdict(origin or Origin.of(log, {}, None, None))}

        now = past(Holdout(data.offsets[1:], test.targets[:0]))
        if (now.ends != test.ends).any():
            trainer.catch_up(events_before(now.ends), _CATCH_UP_RATES)
        model = learner.model(settings, now.frequencies, now.counts(blend), report)
        return add_version(folder, model), report


def _recipe(data: Dataset, ends: np.ndarray, options: TrainOptions) -> Recipe:
    visible = data.before(ends)
    users, items = (len(np.unique(ids)) for ids in (data.owners(visible), data.events.items[visible]))
    return Recipe.suited_to(len(visible), users, items, on_gpu=choose_device(options.device).type == "cuda")


def _validation(trainer: Trainer, past: Past) -> Validation | None:
    def measure() -> float:
        with trainer.scorer(past.counts(Blend()), past.frequencies) as scorer:
            ranks = judge(by_model(scorer, past, _CHECK_SHORTLIST), past).ranks
        return float((1 / np.log2(1 + ranks)).mean())

    # Checks are spaced so that they cost a fraction of the training between them.
    tokens = (past.history_lengths.clip(max=past.settings.max_history) + _CHECK_SHORTLIST).sum()
    spacing = int(np.clip(tokens // (2 * past.frequencies.sum()), 1, 4))
    return Validation(f"NDCG@{_CHECK_SHORTLIST}", measure, spacing) if len(past.targets) else None
