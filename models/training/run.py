"""The training run: the network learns the events, the task fits and tests a head, and a version is added."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..logs.event_log import EventLog
from ..logs.impression_log import ImpressionLog
from ..storage.folder import add_version, writing_to
from ..storage.model import Model
from .checkpoints import Checkpoints, checkpoints_in
from .learner import learner_for
from .options import TrainOptions
from .origin import Origin
from .progress import Progress
from .sequences.network import TrainedNetwork
from .sequences.past import Past
from .sequences.plans import Plan, Shape
from .sequences.steps import rows_per_step
from .trainer import best_epoch


class Task(Protocol):
    """One log, as a task has cut it for training."""

    @property
    def log(self) -> EventLog | ImpressionLog: ...
    @property
    def first(self) -> Past:
        """The events that the network learns first, and those that tell when to stop."""
        ...

    @property
    def shape(self) -> Shape:
        """Of the events before the test, from which the network's size follows."""
        ...

    def contents(self) -> list[np.ndarray]:
        """All that it learns from, so that only the same run can be resumed."""
        ...

    def finish(self, network: TrainedNetwork) -> Model:
        """Fit the head, test it, and learn what was held out."""
        ...


def run(
    task: Task, folder: Path, options: TrainOptions, origin: Origin, resume: bool, progress: Progress
) -> tuple[int, dict[str, Any]]:
    """Add a version to `folder`. Returns its number and its report."""
    with writing_to(folder), checkpoints_in(folder, options, task.contents(), resume) as checkpoints:
        plan, own_checkpoints = _best_plan(task, options, checkpoints, progress)
        with _trained(task.first, plan, own_checkpoints, progress) as network:
            model = task.finish(network)
        model.report.update(
            exclude_seen=model.settings.exclude_seen,
            size={name: getattr(model.settings, name) for name in ("width", "layers", "heads")},
            recipe=asdict(plan.recipe),
            best_epoch=best_epoch(network.curve),
            curve=network.curve,
            log=task.log.summary(),
            options=asdict(options),
            trained_at=int(time.time()),
            origin=asdict(origin),
        )
        return add_version(folder, model), model.report


def _best_plan(
    task: Task, options: TrainOptions, checkpoints: Checkpoints, progress: Progress
) -> tuple[Plan, Checkpoints]:
    """The plan to train by, and its network's checkpoints. Only `--effort best` tries more than one."""
    usual = Plan.suited_to(task.shape, options)
    best = usual, checkpoints
    if options.effort == "best" and len(task.first.targets):
        record = _trial(task.first, usual, checkpoints, progress)
        for number, vary in enumerate(usual.variations(options)):
            varied = vary(best[0]), checkpoints.of_trial(number)
            if (found := _trial(task.first, *varied, progress)) > record:
                best, record = varied, found
    return best


def _trial(past: Past, plan: Plan, checkpoints: Checkpoints, progress: Progress) -> float:
    with _trained(past, plan, checkpoints, progress) as network:
        return network.curve[best_epoch(network.curve) - 1]["validation"]


@contextmanager
def _trained(
    past: Past, plan: Plan, checkpoints: Checkpoints, progress: Progress
) -> Iterator[TrainedNetwork]:
    """The network at its best epoch. One that has finished is only read from its checkpoints."""
    settings, step_rows = plan.sized(past.settings), rows_per_step(plan.recipe, plan.options.max_history)
    with learner_for(
        past.data.items, settings, plan.recipe, plan.options, step_rows, checkpoints.path
    ) as learner:
        network = TrainedNetwork(learner, settings, plan, past.data, progress)
        network.learn(past, checkpoints)
        yield network
