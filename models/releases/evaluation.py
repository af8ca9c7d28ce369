"""Measuring several versions on the same events, which none of them has seen."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..logs.event_log import EventLog
from ..ranker import Ranker
from ..training.progress import Progress
from .event_trial import EventTrial, at_most, targets_after
from .impression_trial import ImpressionTrial, first_after
from .intervals import Estimate, Jackknife
from .later import Log, end_of_training, in_terms_of

_MOST_TARGETS = 20_000


def evaluate(rankers: Sequence[Ranker], log: Log, progress: Progress) -> dict[str, Any]:
    """As `jagrank evaluate --json` prints it. Each version is set against each one before it in the list."""
    predicted = {x.version: x.counters.layout.labels[0] if x.counters else "the next item" for x in rankers}
    if len(set(predicted.values())) > 1:
        each = ", ".join(f"version {version} predicts {what}" for version, what in predicted.items())
        raise InputError(f"{each}; only a split and `jagrank experiment` can compare those")
    end, latest = max(((end_of_training(x, log), x) for x in rankers), key=lambda pair: pair[0])
    if isinstance(log, EventLog):
        trial = EventTrial(log, at_most(_MOST_TARGETS, targets_after(log, end, latest)), progress)
    else:
        assert latest.counters
        labelled = in_terms_of(latest.counters.layout, log)
        trial = ImpressionTrial(log, first_after(log, end), labelled.labels[0], progress)
    if not len(trial.users):
        raise InputError(f"the log has nothing to predict after the data of version {latest.version} ends")
    measured = [(ranker.version, Jackknife(trial.figures(ranker), trial.users)) for ranker in rankers]
    return {
        "after": end if log.columns["time"] else None,
        trial.unit: len(trial.users),
        "users": len(set(trial.users.tolist())),
        "versions": {str(version): with_intervals(found) for version, found in measured},
        "differences": [
            {"version": version, "against": other} | as_differences(found.lead_over(base))
            for at, (version, found) in enumerate(measured)
            for other, base in measured[:at]
        ],
    }


def with_intervals(found: Jackknife) -> dict[str, Any]:
    most = {"log_loss": math.inf, "calibration": math.inf}
    intervals = {name: x.interval_within(0, most.get(name, 1)) for name, x in found.estimates().items()}
    return found.whole | {"intervals": intervals}


def as_differences(leads: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: {"difference": lead.value, "interval": lead.interval} for name, lead in leads.items()}
