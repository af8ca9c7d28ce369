"""The parts of a report.

Each kind of version has a module with these functions:
`verdict`, `advice`, `heading`, `tables`, `notes`, `charts` and `meanings`.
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
    "counters": "live counts",
    "prior": "the item's own appeal",
    "features": "request features",
    "search": "words shared with the query",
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


def warnings_of(report: Report) -> list[str]:
    """What reading the files and training warned of."""
    found = *report.get("origin", {}).get("warnings", ()), *report.get("warnings", ())
    return [f"Warning: {text}" for text in found]


def next_steps(report: Report, verdict: str, more_data: str) -> list[str]:
    """Advice for a version that does not surely beat its baselines."""
    if report["model"] is None or "beats both baselines" in verdict:
        return []
    steps = ["Mend what the warnings name."] * bool(warnings_of(report))
    if "from chance" in verdict:
        steps.append(
            "Check with `jagrank inspect` that the user, the item and the time are the columns you mean."
        )
    if "loses to" not in verdict:
        steps.append(more_data)
    if not report.get("origin", {}).get("items"):
        steps.append("Add an item file with --items, so that rare items learn from those that they resemble.")
    if len(report["curve"]) > 1 and report["best_epoch"] == len(report["curve"]):
        steps.append("The last epoch was the best, so train for more --epochs.")
    if report["options"].get("effort") != "best":
        steps.append("Try --effort best, which compares more networks and heads on validation data.")
    return steps


def lead_note(metric: str, leads: Mapping[str, Sequence[float]]) -> str:
    parts = " and ".join(f"{least:+.4f} to {most:+.4f} over {name}" for name, (least, most) in leads.items())
    return f"The verdict rests on the model's lead in {metric}, with 95% confidence: {parts}."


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
