"""The task that a log sets, for training, for comparing versions and for retraining."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..feed import Erasures
from ..logs.checks.strays import without_strays
from ..logs.erased import events_after, log_after
from ..logs.event_log import EventLog
from ..ranker import Ranker
from ..training import retraining
from ..training.comparing import compare
from ..training.options import TrainOptions
from ..training.origin import Origin, options_in
from ..training.progress import Progress
from ..training.retraining import Outcome, TooFew
from ..training.run import run
from .data import Data, Log
from .later import end_of_training, placed_after
from .next_item.training import NextItemTraining
from .next_item.trial import EventTrial, at_most, targets_after
from .next_item.update import NextItemUpdate
from .outcomes.training import OutcomesTraining
from .outcomes.trial import ImpressionTrial, first_after
from .outcomes.update import OutcomesUpdate

_MOST_TARGETS = 20_000


def train(
    data: Data,
    folder: Path,
    options: TrainOptions,
    *,
    origin: Origin | None = None,
    resume: bool = False,
    progress: Progress = lambda *_: None,
) -> tuple[int, dict[str, Any]]:
    """Add a version to `folder`. Returns its number and its report."""
    if isinstance(data.log, EventLog):
        task = NextItemTraining(data.log, data, options, progress)
    else:
        task = OutcomesTraining(data.log, data, options, progress)
    return run(task, folder, options, origin or Origin.of(data.log, {}), resume, progress)


def evaluate(
    rankers: Sequence[Ranker], log: Log, events: EventLog | None, progress: Progress
) -> dict[str, Any]:
    """Measure versions on the same later data. The result is what `jagrank evaluate --json` prints."""
    log = placed_after(max(rankers, key=lambda ranker: ranker.version), without_strays(log, time.time()))
    end, latest = max(((end_of_training(x, log), x) for x in rankers), key=lambda pair: pair[0])
    if isinstance(log, EventLog):
        trial = EventTrial(log, at_most(_MOST_TARGETS, targets_after(log, end, latest)), progress)
    else:
        predicting = [x for x in sorted(rankers, key=lambda ranker: ranker.version) if x.counters]
        label = predicting[-1].scorer.stages.outputs.actions[0] if predicting else log.labels[0]
        trial = ImpressionTrial(log, events, first_after(log, end), label, progress)
    if not len(trial.users):
        raise InputError(f"the log has nothing to predict after the data of version {latest.version} ends")
    return {"after": end if log.columns["time"] else None} | compare(rankers, trial)


def retrain(
    live: Ranker, folder: Path, data: Data, origin: Origin, erasures: Erasures, progress: Progress
) -> Outcome:
    """Continue the live version on what is new in the data. `origin` is the new version's."""
    end = end_of_training(live, data.log)  # first, as a log with no times is known by its first rows
    log = log_after(erasures, data.log)
    data = data._replace(log=log, events=data.events and events_after(erasures, data.events))
    if not (log.moments > end).any():
        return Outcome(None, f"nothing is new since version {live.version}")
    options = replace(options_in(live.model.report), device=str(live.scorer.table.device))
    try:
        if isinstance(log, EventLog):
            update = NextItemUpdate(live, log, end, data, options, erasures, progress)
        else:
            update = OutcomesUpdate(live, log, data, options, erasures, progress)
    except TooFew as new:
        return Outcome(None, f"the {new} since version {live.version} are too few to judge a new one by")
    return retraining.retrain(update, live, folder, origin)
