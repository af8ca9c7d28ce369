"""How users took to each version, from the stored impressions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...models.stores.store import Impression, Label
from ...models.training.intervals import Estimate, student

_UNLIKELY = 3.3  # standard errors, which chance gives once in a thousand
_SLATES, _ROWS = 0, 1  # keys of a tally, beside its labels

Tallies = Mapping[str, Counter[str | int]]  # by user


def summarise(
    impressions: Iterable[tuple[Impression, list[Label]]], shares: Mapping[int, float], first_label: str
) -> dict[str, Any]:
    """Each version's results, as `jagrank experiment --json` prints them.

    Rates and amounts are for each item shown.
    """
    arms = defaultdict[int, defaultdict[str, Counter[str | int]]](lambda: defaultdict(Counter))
    values = set[str]()
    for impression, labels in impressions:
        if impression.model_version is not None:
            tally = arms[impression.model_version][impression.user or f"\0{impression.id}"]
            tally.update({_SLATES: 1, _ROWS: len(impression.items)})
            tally.update(
                label for _, label in {(x.item, x.action or first_label) for x in labels if x.value is None}
            )
            for _, action, amount in labels:
                if amount is not None:
                    name = action or first_label
                    tally[name] += amount  # pyright: ignore[reportArgumentType]
                    values.add(name)
    met = {
        key for users in arms.values() for tally in users.values() for key in tally if isinstance(key, str)
    }
    names = sorted(met or {first_label}, key=lambda name: (name != first_label, name))
    rates = {version: {name: _rate(arms[version], name) for name in names} for version in sorted(arms)}
    control, *_ = sorted(arms, key=lambda version: (-shares.get(version, 0), version)) or [None]
    users = sum(map(len, arms.values()))
    return {
        "versions": {
            str(version): {
                "users": len(arms[version]),
                "share": len(arms[version]) / users,
                "asked_share": shares.get(version),
                "impressions": sum(tally[_SLATES] for tally in arms[version].values()),
                "rows": sum(tally[_ROWS] for tally in arms[version].values()),
                "labels": {
                    name: {"rate": x.value, "interval": x.interval_within(0, np.inf if name in values else 1)}
                    for name, x in own.items()
                },
            }
            for version, own in rates.items()
        },
        "differences": [
            {
                "version": version,
                "against": control,
                "labels": {name: _lead(own[name], rates[control][name]) for name in own},
            }
            for version, own in rates.items()
            if control not in (None, version)
        ],
        "warnings": list(_warnings(arms, shares)),
    }


def _rate(users: Tallies, label: str) -> Estimate:
    """A ratio of sums over users, whose variance follows by the delta method."""
    labels, rows = np.array([(tally[label], tally[_ROWS]) for tally in users.values()], float).T
    rate, weights = labels.sum() / rows.sum(), rows / rows.sum()
    if len(users) < 2:
        return Estimate(float(rate), np.inf)
    # A heavy user pulls the rate towards their own, and leaves fewer users' worth of evidence.
    variance = np.square((labels - rate * rows) / rows.sum()) @ (1 / (1 - weights))
    reach = student(1 / (weights @ weights) - 1) * np.sqrt(variance)
    return Estimate(float(rate), float(max(reach, 3 / rows.sum())))  # a label never met may still come


def _lead(rate: Estimate, other: Estimate) -> dict[str, Any]:
    lead = Estimate(rate.value - other.value, float(np.hypot(rate.reach, other.reach)))
    return {"difference": lead.value, "interval": lead.interval}


def _warnings(arms: Mapping[int, Tallies], shares: Mapping[int, float]) -> Iterator[str]:
    if not shares:
        yield "No split is running, so the versions may have served at different times, or different users."
    versions_met = Counter(user for users in arms.values() for user in users)
    total = versions_met.total()
    for version in sorted({*shares, *arms}) if shares and total else ():
        asked, found = shares.get(version, 0), len(arms.get(version, ())) / total
        if abs(found - asked) > _UNLIKELY * np.sqrt(asked * (1 - asked) / total) + 1 / total:
            yield (
                f"Version {version} has {found:.1%} of the users, and its share is {asked:.1%}. Requests may "
                "lack their `user`, or some impressions may be lost; the comparison cannot be trusted."
            )
    if moved := sum(count > 1 for count in versions_met.values()):
        yield f"{moved:,} of {len(versions_met):,} users met several versions, which blurs the comparison."
