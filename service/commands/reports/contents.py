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
    "dislikes": "dislikes",
    "meaning": "the query's meaning",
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


class Baseline(NamedTuple):
    lead: Sequence[float]  # the least and the most by which the model is ahead of it
    beats_chance: bool


def against_baselines(beats_chance: bool, baselines: Mapping[str, Baseline]) -> str:
    """The start of a sentence. Nothing beats anything unless it surely beats chance too."""
    outcomes: dict[str, list[str]] = {}
    for name, ((least, most), its_chance) in baselines.items():
        wins, loses = least > 0 and beats_chance, most < 0 and its_chance
        outcome = "beats" if wins else "loses to" if loses else "cannot be told apart from"
        outcomes.setdefault(outcome, []).append(name)
    if not beats_chance and "loses to" not in outcomes:
        return "The model cannot be told apart from chance"
    clauses = (
        f"{how} {names[0] if len(names) == 1 else 'both baselines'}" for how, names in outcomes.items()
    )
    return f"The model {' and '.join(clauses)}"
