"""Measuring several versions on the same cases, which none of them has seen."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..ranker import Ranker
from .intervals import Estimate, Figures, Jackknife


class Trial(Protocol):
    """Some cases of a log, each of which is predicted from what came before it."""

    @property
    def unit(self) -> str:
        """What the cases are called."""
        ...

    @property
    def deciding(self) -> tuple[str, ...]:
        """The first of these figures that there is decides between two versions."""
        ...

    @property
    def users(self) -> np.ndarray:
        """Each case's."""
        ...

    @property
    def moments(self) -> np.ndarray:
        """Each case's."""
        ...

    def figures(self, ranker: Ranker, among: np.ndarray | None = None) -> Figures: ...
    def against_chance(self, ranker: Ranker) -> tuple[Figures, Figures, np.ndarray]: ...


def compare(rankers: Sequence[Ranker], trial: Trial) -> dict[str, Any]:
    """Each version is set against each one before it in the list."""
    measured = [(ranker.version, Jackknife(trial.figures(ranker), trial.users)) for ranker in rankers]
    return {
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
    most = {"log_loss": math.inf, "calibration": math.inf, "rmse": math.inf}
    intervals = {name: x.interval_within(0, most.get(name, 1)) for name, x in found.estimates().items()}
    return found.whole | {"intervals": intervals}


def as_differences(leads: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: {"difference": lead.value, "interval": lead.interval} for name, lead in leads.items()}
