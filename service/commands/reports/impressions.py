"""What the report of an impression version says."""

from collections.abc import Mapping

from .contents import Chart, Report, Table

_METHODS = {"model": "model", "item_rate": "the item's rate", "recent_clicks": "its recent labels"}
_METRICS = {
    "auc": "AUC",
    "log_loss": "log loss",
    "calibration": "predicted/observed",
    "slate_auc": "slate AUC",
    "ndcg@10": "NDCG@10",
}
_PARTS = {"layers": "a small network", "trees": "boosted trees", "dot": "the sequence network"}
_GROUPS = {
    "network": "the sequence network",
    "item": "the item's counts and age",
    "user": "the user's counts",
    "repeats": "this user with this item",
    "context": "context",
    "attributes": "counts by attribute",
    "coclicks": "co-clicks",
    "features": "the user and item files",
}


def heading(version: int, report: Report) -> str:
    start = f"Version {version} predicts {', '.join(report['labels'])}."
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
        rows = [[_GROUPS[group], _figure(amount)] for group, amount in worth]
        found["With one group of signals held still"] = [["", lost], *rows]
    return found


def notes(report: Report) -> list[str]:
    used = [name for part, name in _PARTS.items() if report["parts"][part]]
    return [
        f"The parts that gained on validation: {', '.join(used) or 'none'}.",
        f"The live counters take at most {report['counters_most_bytes'] / 2**20:,.0f} MiB.",
        *(f"Warning: {warning}" for warning in report["warnings"]),
    ]


def charts(report: Report) -> list[Chart]:
    if not (points := [(x["predicted"], x["observed"]) for x in report.get("calibration_curve", ())]):
        return []
    top = max(max(point) for point in points)
    lines = {"observed": points, "perfect": [(0, 0), (top, top)]}
    ticks = {top * step / 4: f"{top * step / 4:.3g}" for step in range(5)}
    return [Chart("Calibration", "predicted probability, for each tenth of the rows", lines, ticks)]


def _table(figures: Mapping[str, Mapping[str, float | None]]) -> Table:
    metrics = [metric for metric in _METRICS if metric in next(iter(figures.values()))]
    rows = [[name, *(_figure(own[metric]) for metric in metrics)] for name, own in figures.items()]
    return [["", *(_METRICS[metric] for metric in metrics)], *rows]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:z.4f}"
