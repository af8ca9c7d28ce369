"""What the report of a retrained version says, and the tables that set versions side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import impressions, next_item
from .contents import Baseline, Chart, Meanings, Report, Table, against_baselines

_METRICS = {
    "auc": "AUC",
    "log_loss": "log loss",
    "calibration": "predicted/observed",
    "slate_auc": "slate AUC",
    "hr@10": "HR@10",
    "ndcg@10": "NDCG@10",
    "mrr": "MRR",
}
_MEANINGS = {
    "95% intervals": "In brackets: how far a figure could move with other users.",
    "difference": "This version less the one before. If its interval holds 0, it may be chance.",
}


def verdict(report: Report) -> str:
    """The verdict on a retrained version, against the version that it continues."""
    run = report["retrained"]
    metric = "ndcg@10" if "ndcg@10" in run["differences"] else "auc"
    lead = run["differences"][metric]["interval"] or (0, 0)
    outcome = against_baselines(True, {f"version {run['parent']}, which it continues": Baseline(lead, True)})
    figures = (
        f"its {_METRICS[metric]} is {report['model'][metric]:.3f}, against {run['parent_model'][metric]:.3f}"
    )
    return f"{outcome}{', and it was refused' if run['refusal'] else ''}: {figures}."


def advice(report: Report) -> list[str]:
    step = (
        "The version before still serves. Look at the new data with `jagrank inspect`, and mend what changed."
    )
    return [step] * bool(report["retrained"]["refusal"])


def meanings(report: Report) -> Meanings:
    return {**(impressions if "rows" in report else next_item).meanings(report), **_MEANINGS}


def heading(version: int, report: Report) -> str:
    run, (new, held) = report["retrained"], ("rows", "rows") if "rows" in report else ("events", "targets")
    return (
        f"Version {version} continues version {run['parent']} on {run['new']:,} new {new}.\n"
        f"Both were tested on the newest {report[held]:,}, before it learned those."
    )


def tables(report: Report) -> dict[str, Table]:
    run = report["retrained"]
    figures = {f"version {run['parent']}": run["parent_model"], "this version": report["model"]}
    return {"With 95% intervals": side_by_side(figures, {"difference": run["differences"]})}


def notes(report: Report) -> list[str]:
    refusal = report["retrained"]["refusal"]
    return [*[f"It was refused: {refusal}."] * bool(refusal), *impressions.shortlist_note(report)]


def charts(_: Report) -> list[Chart]:
    return []


def side_by_side(figures: Mapping[str, Any], differences: Mapping[str, Any]) -> Table:
    """A row for each of the figures, and then one for each of the differences."""
    names = [name for name in _METRICS if all(own.get(name) is not None for own in figures.values())]
    rows = [[title, *(ranged(own[x], own["intervals"][x]) for x in names)] for title, own in figures.items()]
    rows += [
        [title, *(ranged(own[x]["difference"], own[x]["interval"], "+") for x in names)]
        for title, own in differences.items()
    ]
    return [["", *map(_METRICS.__getitem__, names)], *rows]


def ranged(value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    ends = " to ".join(f"{end:{sign}.4f}" for end in interval) if interval else "too few users"
    return f"{value:{sign}.4f} ({ends})"
