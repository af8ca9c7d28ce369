"""What the report of a next-item version says."""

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

_METHODS = {"model": "model", "cooccurrence": "co-occurrence", "popularity": "popularity"}
_METRICS = {"hr@10": "HR@10", "ndcg@10": "NDCG@10", "mrr": "MRR"}
_HEADS = {"blend": "a fixed blend", "linear": "a weighted sum", "layers": "a small network"}
_SPLITS = {"last": "each user's last event", "time": "each user's first event after 90% of all events"}
_MEANINGS = {
    "targets": "The events that were hidden from training, and that each method had to predict.",
    "95% intervals": "In brackets: how far a figure could move with other users. It narrows with more data.",
    "HR@10": "How often the item that the user chose next was in the top 10. Higher is better, up to 1.",
    "NDCG@10": "Like HR@10, but a higher place counts more: 1 for the first, and 0.29 for the tenth.",
    "MRR": "The mean of 1 over the chosen item's place, up to place 500. Higher is better.",
    "coverage": "The share of the catalogue that is in anyone's top 10. If low, all get the same few.",
    "co-occurrence": "A baseline: the items that most often went with the user's last ten.",
    "popularity": "A baseline: the most chosen items, whoever asks.",
    "tie in time": "Such a target may be last only through the order of the log's rows.",
    "nats": "How much likelier a part makes the chosen item, as a natural logarithm: 0.01 is about 1%.",
    "shortlist": "The items that get the full score. A target outside it is a miss.",
    "AUC": "How well the model tells whether a chosen item gets that action: 0.5 is chance, 1 perfect.",
}
_CURVES = {
    "validation": (
        "the network's validation NDCG@100",
        "Quality on held-out events after each pass over the log. If it still rises, more --epochs may help.",
    ),
    "loss": ("training loss", "The error on the events that it learns from. It should fall, and level off."),
}


def verdict(report: Report) -> str:
    if report["model"] is None:
        return UNTESTED
    untied = report.get("headline") == "untied"
    part = report["untied"] if untied else report

    def beats_chance(figures: Report) -> bool:
        return figures["intervals"]["ndcg@10"][0] > report.get("chance", 0)

    others = {label: part[method] for method, label in _METHODS.items() if method != "model"}
    baselines = {label: Baseline(x["model_lead"]["ndcg@10"], beats_chance(x)) for label, x in others.items()}
    theirs = " and ".join(f"{own['ndcg@10']:.3f} for {label}" for label, own in others.items())
    figure = "{:.3f} ({:.3f}-{:.3f})".format(part["model"]["ndcg@10"], *part["model"]["intervals"]["ndcg@10"])
    ties = " That leaves out the targets that tie in time, as in a basket." * untied
    outcome = against_baselines(beats_chance(part["model"]), baselines)
    return f"{outcome}: its NDCG@10 is {figure}, against {theirs}.{ties}"


def advice(report: Report) -> list[str]:
    return next_steps(report, verdict(report), "Train on a longer log: more users give narrower intervals.")


def meanings(_: Report) -> Meanings:
    return _MEANINGS


def heading(version: int, report: Report) -> str:
    arch, best, epochs = report["options"]["arch"], report["best_epoch"], len(report["curve"])
    start = f"Version {version}: {arch}, best at epoch {best} of {epochs}."
    if report["model"] is None:
        return f"{start} It was not tested (--split {report['split']})."
    seen = "excluded" if report["exclude_seen"] else "not excluded"
    return (
        f"{start}\nTested on {_SPLITS[report['split']]} ({report['targets']:,} targets), "
        f"against the whole catalogue; seen items are {seen}."
    )


def tables(report: Report) -> dict[str, Table]:
    parts = {"All targets, with 95% intervals": report if report["model"] else None}
    parts["Without the targets that tie in time with the event before"] = report.get("untied")
    titles = reversed(parts) if report.get("headline") == "untied" else parts
    return {title: _table(part) for title in titles if (part := parts[title])}


def notes(report: Report) -> list[str]:
    if report["model"] is None:
        return _parts(report)
    part = report["untied"] if report.get("headline") == "untied" else report
    leads = {label: part[key]["model_lead"]["ndcg@10"] for key, label in _METHODS.items() if key != "model"}
    found = [
        lead_note("NDCG@10", leads),
        *_parts(report),
        f"Of the targets, {report['unknown_share']:.1%} are unknown items, which every method misses, "
        f"and {report['tied_share']:.1%} tie in time with the event before.",
        f"The shortlist holds {report['shortlist_recall']:.1%} of the targets.",
    ]
    if live := report.get("with_live_counts"):
        figures = ", ".join(f"{label} {live[name]:.4f}" for name, label in _METRICS.items())
        found.append(f"With live counts, as on a server that is told each event: {figures}.")
    aucs = [f"{action} ({value:.3f})" for action, value in report["action_auc"].items() if value is not None]
    return found + [f"AUC for each action: {', '.join(aucs)}."] * bool(aucs)


def charts(report: Report) -> list[Chart]:
    curve, found = report["curve"], []
    epochs = {entry["epoch"]: str(entry["epoch"]) for entry in curve[:: len(curve) // 10 + 1]}
    for key, (title, meaning) in _CURVES.items():
        if points := [(entry["epoch"], entry[key]) for entry in curve if key in entry]:
            found.append(Chart(f"Learning curve: {title}", meaning, "epoch", {"": points}, epochs))
    if buckets := report.get("by_history_length"):
        lines = {
            label: list(enumerate(b[method]["ndcg@10"] for b in buckets))
            for method, label in _METHODS.items()
        }
        ticks: dict[float, str] = {at: f"{b['from']}+ ({b['targets']:,})" for at, b in enumerate(buckets)}
        meaning = "How much history a user needs before the model helps. A point with few targets is noisy."
        axis = "events before the target (targets)"
        found.append(Chart("NDCG@10 by history length", meaning, axis, lines, ticks))
    return found


def _parts(report: Report) -> list[str]:
    """Older versions did not record theirs."""
    if "size" not in report:
        return []
    said: dict[bool, list[str]] = {True: [], False: []}
    for name, part in report["parts"].items():
        worth = "" if part["worth"] is None else f" ({part['worth']:.3f})"
        said[part["kept"]].append(part_name(name) + worth)
    size = "width {width}, {layers} layer(s) and {heads} heads".format(**report["size"])
    return [
        f"The network has {size}, and signals are combined by {_HEADS[report['head']]}.",
        *(
            f"{title}, with what each adds on validation data, in nats: {', '.join(said[kept])}."
            for kept, title in ((True, "Parts in use"), (False, "Left out"))
            if said[kept]
        ),
    ]


def _table(part: Report) -> Table:
    covered = "coverage" in part["model"]
    rows = [["", *_METRICS.values()] + ["coverage"] * covered]
    for method, label in _METHODS.items():
        figures = part[method]
        cells = [
            "{:.4f} ({:.3f}-{:.3f})".format(figures[name], *figures["intervals"][name]) for name in _METRICS
        ]
        rows.append([label, *cells] + ([f"{figures['coverage']:.1%}"] if covered else []))
    return rows
