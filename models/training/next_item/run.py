"""A training run: learn until validation stops improving, blend, test, learn the rest, publish."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...devices import choose_device
from ...embeddings.pipeline import PipelinedTable
from ...embeddings.placement import training_table
from ...errors import InputError
from ...logs.event_log import EventLog, ItemFile
from ...networks.architectures import ARCHITECTURES
from ...networks.network import Settings
from ...storage.folder import Model, add_version, writing_to
from ..checkpoints import checkpoints_in
from ..learner import Learner
from ..options import Recipe, TrainOptions
from ..trainer import Progress, Trainer, best_epoch
from .blending import FIRST_GUESS, fit_blend
from .dataset import Dataset
from .evaluation import evaluate
from .past import Past
from .splits import Holdout, split
from .steps import rows_per_step

_SETTLING_RATES, _CATCH_UP_RATES = (0.6, 0.3, 0.1), (0.3, 0.1)
_UNTESTED = {"model": None, "popularity": None}


def train(
    log: EventLog,
    items: ItemFile | None,
    folder: Path,
    options: TrainOptions,
    *,
    resume: bool = False,
    progress: Progress = lambda *_: None,
) -> tuple[int, dict[str, Any]]:
    """Add a version to `folder`. Returns its number and its report."""
    if options.arch not in ARCHITECTURES:
        raise InputError(f"--arch {options.arch}: choose one of {', '.join(ARCHITECTURES)}")
    device, data = choose_device(options.device), Dataset.of(log, items, options)
    validation, test = split(data, options.split, np.random.default_rng(options.seed))
    settings = data.settings(options, test.ends)

    def past(holdout: Holdout) -> Past:
        return Past(data, holdout, settings, "neighbours" not in options.without)

    with (
        writing_to(folder),
        checkpoints_in(folder, data.fingerprint(options), resume) as checkpoints,
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        _learner_for(data, test.ends, settings, options, device, checkpoints.path) as (learner, vectors),
    ):
        trainer = Trainer(learner, vectors, options, progress)
        curve = trainer.learn(now := past(validation), checkpoints)

        progress("Fitting the blend", 0)
        with trainer.scorer(now, FIRST_GUESS) as scorer:
            blend = fit_blend(scorer, now)
        trainer.catch_up(test.ends, _SETTLING_RATES)

        report: dict[str, Any] = {"split": options.split, "exclude_seen": settings.exclude_seen, **_UNTESTED}
        if len(test.targets):
            progress("Testing", 0)
            with trainer.scorer(now := past(test), blend) as scorer:
                report |= evaluate(scorer, now)
        report |= {"log": log.summary(), "options": asdict(options), "trained_at": int(time.time())}
        report |= {"best_epoch": best_epoch(curve), "curve": curve}

        now = past(Holdout(data.offsets[1:], test.targets[:0]))
        if (now.ends != test.ends).any():
            trainer.catch_up(now.ends, _CATCH_UP_RATES)
        learner.export(vectors, now.frequencies)
        counts = now.counts(blend)
        model = Model(settings, learner.network, vectors, counts, data.vocabulary, data.names, report)
        return add_version(folder, model), report


@contextmanager
def _learner_for(
    data: Dataset,
    ends: np.ndarray,
    settings: Settings,
    options: TrainOptions,
    device: torch.device,
    scratch: Path,
) -> Iterator[tuple[Learner, torch.Tensor]]:
    """Suited to the events before `ends`, and with room for its exported vectors."""
    visible, shape = data.before(ends), (len(data.vocabulary), settings.width)
    users, items = (len(np.unique(ids)) for ids in (data.owners(visible), data.events.items[visible]))
    recipe = Recipe.suited_to(len(visible), users, items, on_gpu=device.type == "cuda")
    step_rows = min(shape[0], rows_per_step(recipe, options.max_history))
    with training_table(*shape, device, options.cache_rows, step_rows, scratch) as table:
        if isinstance(table, PipelinedTable):  # a table that needs a cache may not fit in memory twice
            vectors = np.memmap(scratch / "vectors", np.float32, "w+", shape=shape)
        else:
            vectors = np.empty(shape, np.float32)
        yield Learner(data, settings, recipe, options, table, device), torch.from_numpy(vectors)
