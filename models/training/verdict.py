"""Whether a retrained version may be served. Each function gives the reason against, if there is one."""

from collections.abc import Sequence

import numpy as np

from .intervals import Estimate, Figures, Jackknife

_FEWEST_CASES = 50
_SLIGHT = 0.02  # of the live version's figure
_WILD_ODDS = 3.0


def if_worse(name: str, lead: Estimate, figure: float) -> str | None:
    """Two equal versions differ by chance, so a loss must be either sure, or likely and more than slight."""
    if -lead.value > min(lead.reach, max(lead.reach / 2, _SLIGHT * figure)):
        return (
            f"it is worse on the newest events: its {name} is {figure + lead.value:.4f}, against {figure:.4f}"
        )
    return None


def if_senseless(lead: Figures, users: np.ndarray, parts: Sequence[np.ndarray]) -> str | None:
    """A version that learns damaged data does well on more of it. So it must make sense to the live one.

    `lead` is that version's over chance. parts: masks of the cases to be learned, and of those held out.
    """
    found = (Jackknife(lead, users, part).estimates() for part in parts if part.sum() >= _FEWEST_CASES)
    leads = [one["lead"] for one in found if "lead" in one]
    margins = [1.5 * lead.reach for lead in leads]  # three standard errors
    if leads and not any(lead.value > margin for lead, margin in zip(leads, margins, strict=True)):
        return "the live version predicts the new events no better than chance: they are damaged, or too few"
    if any(a.value + margin < b.value / 2 for a, margin in zip(leads, margins, strict=True) for b in leads):
        return "the live version predicts part of the new events far worse than the rest: that may be damaged"
    return None


def if_rate_jumped(label: str, happened: np.ndarray, usual: float) -> str | None:
    """Live counters soon learn flipped labels, so those can make sense to the live version too."""
    count, total = happened.sum() + 0.5, len(happened) + 1
    jump = abs(np.log(count / (total - count) * (1 - usual) / usual))
    if jump > np.log(_WILD_ODDS) + 3 * np.sqrt(1 / count + 1 / (total - count)):
        return f"{label!r} is set in {happened.mean():.1%} of the new rows, and was in {usual:.1%} of the old"
    return None
