"""95% intervals for any figure. One user's cases are alike, so it is users who are resampled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_GROUPS = 40

Figures = Callable[[np.ndarray], dict[str, float | None]]  # of the cases that a mask chooses


class Estimate(NamedTuple):
    value: float
    reach: float  # half of the interval; infinite if the users are too few to tell

    @property
    def interval(self) -> list[float] | None:
        return [self.value - self.reach, self.value + self.reach] if np.isfinite(self.reach) else None

    def interval_within(self, least: float, most: float) -> list[float] | None:
        return self.interval and np.clip(self.interval, least, most).tolist()


def student(freedom: float) -> float:
    """The 97.5% point of Student's t, within 1% from two degrees of freedom on."""
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 3.6 / freedom**3 if freedom > 0 else np.inf


class Jackknife:
    """Leaves out each of a few dozen groups of users in turn. That suits an AUC as well as a mean."""

    def __init__(self, figures: Figures, users: np.ndarray, among: np.ndarray | None = None) -> None:
        """users: [cases]. among: [cases], which of them count."""
        among = np.ones(len(users), bool) if among is None else among
        distinct, numbers = np.unique(users[among], return_inverse=True)
        count, groups = min(_GROUPS, len(distinct)), np.full(len(users), -1)
        groups[among] = np.random.default_rng(0).permutation(len(distinct))[numbers] % _GROUPS
        self.whole = figures(among) if count else {}
        parts = [figures(among & (groups != group)) for group in range(count if count > 1 else 0)]
        self._samples = {
            name: np.array([value, *(part.get(name) for part in parts)], float)
            for name, value in self.whole.items()
            if value is not None
        }

    def estimates(self) -> dict[str, Estimate]:
        return {name: _estimate(samples) for name, samples in self._samples.items()}

    def lead_over(self, other: "Jackknife") -> dict[str, Estimate]:
        """Paired: both must be over the same cases. It gives the figures that both have."""
        shared = (name for name in self._samples if name in other._samples)
        return {name: _estimate(self._samples[name] - other._samples[name]) for name in shared}


def _estimate(samples: np.ndarray) -> Estimate:
    whole, parts = float(samples[0]), samples[1:]
    if not len(parts) or np.isnan(parts).any():
        return Estimate(whole, np.inf)
    return Estimate(whole, float(student(len(parts) - 1) * parts.std() * np.sqrt(len(parts) - 1)))
