"""The parts of a report.

Each kind of version has a module with `verdict`, `heading`, `tables`, `notes`, `charts` and `meanings`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Report = dict[str, Any]
Table = list[list[str]]  # the first row is the header
Meanings = Mapping[str, str]  # of the terms in the tables and notes

UNTESTED = "This version was not tested, so whether it beats the baselines is not known."
# A source that is not here goes by the name under which it is stored.
_PARTS = {
    "network": "the sequence network",
    "term": "the candidate-aware term",
    "evidence": "items that go with the history's",
    "frequency": "popularity in training",
    "preference": "the kind of item that the user picks",
    "actions": "what others did with the item",
    "after": "items that often come next",
    "before": "items that often come before",
    "around": "items of the same visits",
    "ease": "EASE",
    "company": "items with a similar audience",
    "attributes": "shared attributes",
    "words": "shared words",
    "text": "similar text",
    "context": "context",
    "users": "the user file",
    "trend": "live counts",
    "trees": "boosted trees",
}


def part_name(name: str) -> str:
    return _PARTS.get(name, name)


class Chart(NamedTuple):
    title: str
    meaning: str
    axis: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    ticks: Mapping[float, str]


def against_baselines(leads: Mapping[str, tuple[float, float]]) -> str:
    """The start of a sentence. leads: by baseline, the least and the most by which the model is ahead."""
    outcomes: dict[str, list[str]] = {}
    for name, (least, most) in leads.items():
        outcome = "beats" if least > 0 else "loses to" if most < 0 else "cannot be told apart from"
        outcomes.setdefault(outcome, []).append(name)
    clauses = (
        f"{how} {names[0] if len(names) == 1 else 'both baselines'}" for how, names in outcomes.items()
    )
    return f"The model {' and '.join(clauses)}"
