"""Whether a retrained version may be served. Each function gives the reason against, if there is one."""

from collections.abc import Iterable, Iterator

import numpy as np

from .intervals import Estimate, Figures, Jackknife

_FEWEST_CASES = 50
_SLIGHT = 0.02  # of the live version's figure
_WILD_ODDS = 3.0
_SLICES = 2, 3, 6  # damage may fill a half of the new events, or one day of a week
_THREE_ERRORS = 1.5  # times the reach of a 95% interval


def if_worse(name: str, lead: Estimate, figure: float) -> str | None:
    """Two equal versions differ by chance, so a loss must be either sure, or likely and more than slight."""
    if -lead.value > min(lead.reach, max(lead.reach / 2, _SLIGHT * figure)):
        return (
            f"it is worse on the newest events: its {name} is {figure + lead.value:.4f}, against {figure:.4f}"
        )
    return None


def if_senseless(
    lead: Figures, users: np.ndarray, moments: np.ndarray, learned: np.ndarray, held_out: np.ndarray
) -> str | None:
    """A version that learns damaged data does well on more of it. So it must make sense to the live one.

    `lead` is that version's over chance. The last two are masks of the cases.
    """

    def leads_in(parts: Iterable[np.ndarray]) -> list[Estimate]:
        found = (Jackknife(lead, users, part).estimates() for part in parts if part.sum() >= _FEWEST_CASES)
        return [one["lead"] for one in found if "lead" in one]

    slices = [part for count in _SLICES for part in _in_time_slices(learned, moments, count)]
    wholes = leads_in([learned, held_out])
    if wholes and not any(_least(one) > 0 for one in wholes):
        return "the live version predicts the new events no better than chance: they are damaged, or too few"
    parts = leads_in(slices)
    # The best of many slices is good partly by chance, so only what it surely reaches counts.
    best = max([one.value for one in wholes] + [one.value - one.reach / 2 for one in parts], default=0)
    if any(_most(one) < best / 2 for one in wholes + parts):
        return "the live version predicts part of the new events far worse than the rest: that may be damaged"
    return None


def _in_time_slices(cases: np.ndarray, moments: np.ndarray, count: int) -> Iterator[np.ndarray]:
    in_order = np.flatnonzero(cases)[moments[cases].argsort(kind="stable")]
    for some in np.array_split(in_order, count):
        yield np.isin(np.arange(len(cases)), some)


def _least(lead: Estimate) -> float:
    return lead.value - _THREE_ERRORS * lead.reach


def _most(lead: Estimate) -> float:
    return lead.value + _THREE_ERRORS * lead.reach


def if_rate_jumped(label: str, happened: np.ndarray, usual: float) -> str | None:
    """Live counters soon learn flipped labels, so those can make sense to the live version too."""
    count, total = happened.sum() + 0.5, len(happened) + 1
    jump = abs(np.log(count / (total - count) * (1 - usual) / usual))
    if jump > np.log(_WILD_ODDS) + 3 * np.sqrt(1 / count + 1 / (total - count)):
        return f"{label!r} is set in {happened.mean():.1%} of the new rows, and was in {usual:.1%} of the old"
    return None
