"""A training run: learn until validation stops improving, blend, test, learn the rest, publish."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..architectures import ARCHITECTURES
from ..counts import Blend
from ..devices import choose_device
from ..embeddings.pipeline import PipelinedTable
from ..embeddings.placement import serving_table, training_table
from ..errors import InputError
from ..folder import Model, add_version, writing_to
from ..logs.event_log import EventLog, ItemFile
from ..scorer import Scorer
from .blending import FIRST_GUESS, fit_blend
from .checkpoints import Checkpoints, Curve, checkpoints_in
from .dataset import Dataset
from .evaluation import by_model, evaluate, judge
from .learner import Learner
from .options import Recipe, TrainOptions
from .past import Past
from .splits import Holdout, split
from .steps import rows_per_step

Progress = Callable[[str, float], None]  # what is going on, and the share of it that is done

_MOST_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 200, 20
_CHECK_SHORTLIST = 100
_REAL_GAIN = 0.01
_SETTLING_PACES, _CATCH_UP_PACES = (0.6, 0.3, 0.1), (0.3, 0.1)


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
    visible, size = data.before(test.ends), len(data.vocabulary)
    users, rows = (len(np.unique(ids)) for ids in (data.owners(visible), data.events.items[visible]))
    recipe = Recipe.suited_to(len(visible), users, rows, on_gpu=device.type == "cuda")
    step_rows = min(size, rows_per_step(recipe, options.max_history))

    def past(holdout: Holdout) -> Past:
        return Past(data, holdout, settings, "neighbours" not in options.without)

    with (
        writing_to(folder),
        checkpoints_in(folder, data.fingerprint(options), resume) as checkpoints,
        training_table(
            size, settings.width, device, options.cache_rows, step_rows, checkpoints.path
        ) as table,
        torch.random.fork_rng([device] if device.type == "cuda" else []),
    ):
        # A table that needs a cache may not fit in memory twice.
        spill = checkpoints.path / "vectors" if isinstance(table, PipelinedTable) else None
        shape = size, settings.width
        vectors = np.memmap(spill, np.float32, "w+", shape=shape) if spill else np.empty(shape, np.float32)
        learner = Learner(data, settings, recipe, options, table, device)
        run = _Run(learner, torch.from_numpy(vectors), options, device, progress)

        curve = run.learn(now := past(validation), checkpoints)
        progress("Fitting the blend", 0)
        with run.scorer(now, FIRST_GUESS) as scorer:
            blend = fit_blend(scorer, now)
        report = {
            "split": options.split,
            "exclude_seen": settings.exclude_seen,
            "model": None,
            "popularity": None,
        }
        run.catch_up(test.ends, _SETTLING_PACES)
        if len(test.targets):
            progress("Testing", 0)
            with run.scorer(now := past(test), blend) as scorer:
                report |= evaluate(scorer, now)
        now = past(Holdout(data.offsets[1:], test.targets[:0]))
        if (now.ends != test.ends).any():
            run.catch_up(now.ends, _CATCH_UP_PACES)

        report |= {
            "log": log.summary(),
            "options": asdict(options),
            "best_epoch": _best(curve),
            "curve": curve,
            "trained_at": int(time.time()),
        }
        learner.export(run.vectors, now.frequencies)
        model = Model(
            settings, learner.network, run.vectors, now.counts(blend), data.vocabulary, data.names, report
        )
        return add_version(folder, model), report


class _Run:
    def __init__(
        self,
        learner: Learner,
        vectors: torch.Tensor,
        options: TrainOptions,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self.vectors, self._learner, self._options = vectors, learner, options
        self._device, self._progress, self._epochs = device, progress, 0

    @contextmanager
    def scorer(self, past: Past, blend: Blend) -> Iterator[Scorer]:
        """The model as it would be served now."""
        self._learner.export(self.vectors, past.frequencies)
        order, counts = past.popularity.order, past.popularity.counts
        with closing(
            serving_table(self.vectors, order, counts, self._device, self._options.cache_rows)
        ) as table:
            yield Scorer(self._learner.network.eval(), table, past.counts(blend))

    def learn(self, past: Past, checkpoints: Checkpoints) -> Curve:
        """Stop early, and go back to the best epoch."""
        most = self._options.epochs or (_MOST_EPOCHS if len(past.targets) else _EPOCHS_WITHOUT_VALIDATION)
        # Checks are spaced so that they cost a fraction of the training between them.
        tokens = (past.history_lengths.clip(max=self._options.max_history) + _CHECK_SHORTLIST).sum()
        spacing = int(np.clip(tokens // (2 * past.frequencies.sum()), 1, 4))
        if curve := checkpoints.curve():
            self._learner.restore(checkpoints.load(len(curve)))
        while len(curve) < most and not _has_levelled_off(curve, spacing):
            number, checked = (
                len(curve) + 1,
                [entry["validation"] for entry in curve if "validation" in entry],
            )
            label = f"Epoch {number}" + (f", best validation NDCG@100 {max(checked):.4f}" if checked else "")
            curve.append({"epoch": number, "loss": self._epoch(past.ends, number, 1.0, label)})
            if len(past.targets) and (number % spacing == 0 or number == most):
                with self.scorer(past, Blend()) as scorer:
                    ranks = judge(by_model(scorer, past, _CHECK_SHORTLIST), past).ranks
                curve[-1]["validation"] = float((1 / np.log2(1 + ranks)).mean())
            checkpoints.save(self._learner.snapshot(), curve, _best(curve))
        self._learner.restore(checkpoints.load(_best(curve)))
        self._epochs = len(curve)
        return curve

    def catch_up(self, ends: np.ndarray, paces: tuple[float, ...]) -> None:
        """A few slowing epochs that take in the events which were held out."""
        for pace in paces[-min(len(paces), self._epochs) :]:
            self._epochs += 1
            self._epoch(ends, self._epochs, pace, "Learning the held-out events")

    def _epoch(self, ends: np.ndarray, number: int, pace: float, label: str) -> float:
        return self._learner.run_epoch(ends, number, pace, lambda done: self._progress(label, done))


def _has_levelled_off(curve: Curve, spacing: int) -> bool:
    record, set_at = -1.0, len(curve)
    for entry in curve:
        if "validation" in entry and entry["validation"] > record * (1 + _REAL_GAIN):
            record, set_at = entry["validation"], entry["epoch"]
    return len(curve) - set_at >= max(4, 3 * spacing, set_at // 5)


def _best(curve: Curve) -> int:
    """The first epoch with the best validation figure, or the latest if none was checked."""
    checked = [entry for entry in curve if "validation" in entry]
    return max(checked, key=lambda entry: entry["validation"])["epoch"] if checked else len(curve)
