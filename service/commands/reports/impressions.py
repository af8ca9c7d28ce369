"""What the report of an impression version says."""

from collections.abc import Mapping

from .contents import (
    UNTESTED,
    Baseline,
    Chart,
    Meanings,
    Report,
    Table,
    against_baselines,
    lead_note,
    next_steps,
    part_name,
)

_METHODS = {"model": "model", "item_rate": "the item's rate", "recent_clicks": "its recent labels"}
_METRICS = {
    "auc": "AUC",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "calibration": "predicted/observed",
    "user_auc": "AUC within users",
    "slate_auc": "slate AUC",
    "ndcg@10": "NDCG@10",
}
_PARTS = {"layers": "a small network", "trees": "boosted trees", "dot": "the sequence network"}
_GROUPS = {
    "item": "the item's counts and age",
    "user": "the user's counts",
    "repeats": "this user with this item",
    "context": "context",
    "attributes": "counts by attribute",
    "coclicks": "co-clicks",
    "features": "the user and item files",
    "search": "counts for this query",
}
_MEANINGS = {
    "AUC": "How often a row with the label outscores one without it: 0.5 is chance, and 1 is perfect.",
    "log loss": "How far the probabilities are from what happened. Lower is better.",
    "RMSE": "The root of the mean squared error of the amounts. Lower is better.",
    "predicted/observed": "The labels or amounts that were predicted, over those that came. 1 is right.",
    "AUC within users": "The AUC among one user's rows. Who clicks more than others does not count.",
    "slate AUC": "The AUC among items that were shown together, which is what a ranking can change.",
    "NDCG@10": "How near the top of its slate the labelled items, or the amounts, are put. 1 is best.",
    "the item's rate": "A baseline: each item's labels for each time it was shown, whoever asks.",
    "its recent labels": "A baseline: how many labels the item has had lately.",
    "had not met": "New items have only their attributes and live counts to go by. A row is one item shown.",
    "AUC lost": "How much the model leans on a group of signals. Near 0, the others can stand in for it.",
}


def verdict(report: Report) -> str:
    if report["model"] is None:
        return UNTESTED
    if "verdict" not in report:
        return "This version's report has no intervals; `jagrank evaluate` measures it on a later log."
    metric, methods = _METRICS[report["verdict"]["metric"]], report["verdict"]["methods"]
    if not (methods and all(own["interval"] for own in methods.values())):
        return "The test rows have too few labels to tell whether the model beats the baselines."
    ours, others = (
        methods["model"],
        {label: methods[key] for key, label in _METHODS.items() if key != "model"},
    )
    baselines = {
        label: Baseline(own["model_lead"], own["interval"][0] > 0.5) for label, own in others.items()
    }
    theirs = " and ".join(f"{own['value']:.3f} for {label}" for label, own in others.items())
    figure = "{:.3f} ({:.3f}-{:.3f})".format(ours["value"], *ours["interval"])
    outcome = against_baselines(ours["interval"][0] > 0.5, baselines)
    return f"{outcome}: its {metric} is {figure}, against {theirs}."


def advice(report: Report) -> list[str]:
    more = (
        "Log more impressions, and name the slates with --slate-col and what the caller knows with --context."
    )
    return next_steps(report, verdict(report), more) if "verdict" in report else []


def meanings(_: Report) -> Meanings:
    return _MEANINGS


def heading(version: int, report: Report) -> str:
    start = f"Version {version} predicts {', '.join(report['labels'])}, and ranks by {report['labels'][0]}."
    if report["model"] is None:
        return f"{start} It was not tested (--split none)."
    return f"{start}\nTested on the newest {report['rows']:,} rows, each scored before it was counted."


def tables(report: Report) -> dict[str, Table]:
    if report["model"] is None:
        return {}
    found = {f"The label {report['labels'][0]}": _table({_METHODS[key]: report[key] for key in _METHODS})}
    if others := dict(list(report["by_label"].items())[1:]):
        found["The other labels"] = _table(others)
    found["Items that training had and had not met"] = [["", "rows", "AUC"]] + [
        [kind, f"{report[f'{kind}_items']['rows']:,}", _figure(report[f"{kind}_items"]["auc"])]
        for kind in ("known", "new")
    ]
    if worth := sorted(report["signal_worth"].items(), key=lambda entry: -entry[1]):
        lost = "AUC lost" if report["model"].get("slate_auc") is None else "slate AUC lost"
        rows = [[_GROUPS.get(group) or part_name(group), _figure(amount)] for group, amount in worth]
        found["With one group of signals held still"] = [["", lost], *rows]
    return found


def notes(report: Report) -> list[str]:
    used = [name for part, name in _PARTS.items() if report["parts"][part]]
    sources = {part_name(name): one["kept"] for name, one in report.get("sources", {}).items()}
    left_out = [name for name, kept in sources.items() if not kept]
    methods = (report.get("verdict") or {}).get("methods") or {}
    leads = {_METHODS[key]: own["model_lead"] for key, own in methods.items() if own.get("model_lead")}
    return [
        *([lead_note(_METRICS[report["verdict"]["metric"]], leads)] if leads else ()),
        f"The parts that gained on validation: {', '.join(used) or 'none'}.",
        *[f"Left out, as they gained nothing: {', '.join(left_out)}."] * bool(left_out),
        *shortlist_note(report),
        f"The live counters take at most {report['counters_most_bytes'] / 2**20:,.0f} MiB.",
    ]


def shortlist_note(report: Report) -> list[str]:
    if (recall := report.get("shortlist_recall")) is None:
        return []
    return [f"With no candidates, the shortlist holds {10 * recall:.1f} of the model's best 10 items."]


def charts(report: Report) -> list[Chart]:
    if not (points := [(x["predicted"], x["observed"]) for x in report.get("calibration_curve", ())]):
        return []
    top = max(max(point) for point in points)
    lines = {"observed": points, "perfect": [(0, 0), (top, top)]}
    ticks = {top * step / 4: f"{top * step / 4:.3g}" for step in range(5)}
    meaning = (
        "How often the label came, for each tenth of the rows. Near the straight line, it is as predicted."
    )
    return [Chart("Calibration", meaning, "predicted probability", lines, ticks)]


def _table(figures: Mapping[str, Mapping[str, float | None]]) -> Table:
    metrics = [metric for metric in _METRICS if any(metric in own for own in figures.values())]
    rows = [[name, *(_figure(own.get(metric)) for metric in metrics)] for name, own in figures.items()]
    return [["", *(_METRICS[metric] for metric in metrics)], *rows]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:z.4f}"
