"""Measuring an impression model, and two baselines, on held-out rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...logs.event_log import Column
from ...logs.impression_log import ImpressionLog
from ...scoring.head import Head
from ...scoring.outputs import Labels
from ...scoring.stages import Stages
from ...signals.counters.state import Slates
from ...signals.counters.tally import EVER, SHORT
from ...training.head.mixing import calibrate
from ...training.head.objective import Rows
from ...training.intervals import Jackknife
from ...training.measures import auc, chances_of, figures_of, figures_of_value, within_slates

_PRIOR_SHOWS, _CURVE_POINTS, _LEAKY_AUC = 10, 10, 0.95
_FEWEST_GROUPS = 20
_ROUNDING = 1e-6  # of an amount that has been through float32


def evaluate(stages: Stages, test: Rows, earlier: Rows, new: np.ndarray, users: np.ndarray) -> dict[str, Any]:
    """The baselines are calibrated on the `earlier` rows.

    new: [R], whether training never met the item. users: [R].
    """
    counters, outputs = stages.counters, stages.outputs
    assert counters and isinstance(outputs, Labels)
    counted, (units, thresholds, _) = stages.sources.columns["counters"], counters.layout.fixed.amounts.T
    amounts = test.outcomes * units
    happened = np.where(units > 0, amounts * (1 + _ROUNDING) >= thresholds, test.outcomes > 0)

    def figures(logits: np.ndarray, label: int = 0) -> dict[str, Any]:
        cases = happened[:, label], test.slates, users
        scores = outputs.scores(logits, label)
        return (
            figures_of_value(scores, amounts[:, label], *cases)
            if units[label]
            else figures_of(scores, *cases)
        )

    logits = stages.head.logits(test.signals)
    by_label = {label: figures(logits, at) for at, label in enumerate(outputs.actions)}
    report = {"rows": len(logits), "slates": len(test.sizes), "model": next(iter(by_label.values()))}
    usual, first, truth = float(earlier.outcomes[:, 0].mean()), logits[:, 0], happened[:, 0]
    before, after = (
        _baselines(rows.signals[:, counted], counters.signals, usual) for rows in (earlier, test)
    )
    for name in before:
        factor, bias = calibrate(before[name][:, None], earlier.of_label(0), stretch=True)
        report[name] = figures(factor * after[name][:, None] + bias)
    report["verdict"] = verdict_on({"model": first} | after, truth, test.slates, users)
    for name, among in ("new_items", new), ("known_items", ~new):
        report[name] = {"rows": int(among.sum()), "auc": auc(first[among], truth[among])}
    predicted = np.exp(outputs.scores(logits)) if units[0] else chances_of(first)
    observed = amounts[:, 0] if units[0] else truth
    curve = [
        {"predicted": float(predicted[own].mean()), "observed": float(observed[own].mean())}
        for own in np.array_split(first.argsort(), min(_CURVE_POINTS, len(first)))
    ]
    worth = dict(_worth(stages.head, test, truth, report["model"], _groups(stages)))
    return report | {"by_label": by_label, "calibration_curve": curve, "signal_worth": worth}


def leaks(log: ImpressionLog, slates: Slates, cut: int) -> Iterator[str]:
    """A warning for each context column or request feature that all but gives a label away."""
    sizes, cut = np.diff(log.offsets), log.offsets[cut]
    columns = [
        (name, "context", codes.repeat(sizes))
        for name, codes in zip(log.context, slates.contexts.T, strict=True)
    ]
    columns += [(name, "features", _as_codes(column)) for name, column in log.features.items()]
    for name, flag, codes in columns:
        early, late = np.split(codes, [cut])
        shows = np.bincount(early, minlength=codes.max() + 1)
        for label, happened in zip(log.labels, log.outcomes.T, strict=True):
            rates = (np.bincount(early, happened[:cut], len(shows)) + happened.mean()) / (shows + 1)
            if (found := auc(rates[late], happened[cut:]) or 0) >= _LEAKY_AUC:
                kind = "context column" if flag == "context" else "feature"
                yield (
                    f"The {kind} {name!r} predicts {label!r} almost perfectly (AUC {found:.3f}), so it may "
                    f"leak the label. Leave it out of --{flag} unless it is known before the ranking."
                )
                break


def _as_codes(feature: np.ndarray | Column) -> np.ndarray:
    """A number becomes its range, with one for each end. What is missing gets a code of its own."""
    if isinstance(feature, Column):
        return feature.codes + 1
    given = feature[~np.isnan(feature)]
    edges = np.unique(np.quantile(given, np.linspace(0, 1, 65), method="nearest")) if len(given) else given
    return edges.searchsorted(feature) + edges.searchsorted(feature, "right")


def verdict_on(
    scores: dict[str, np.ndarray], happened: np.ndarray, slates: np.ndarray, users: np.ndarray
) -> dict[str, Any]:
    """The AUC that is nearest to what a ranking can change, and each method's interval of it.

    A baseline also has the model's lead over it, which is paired.
    """
    metric, groups = "auc", None
    for name, own in ("user_auc", users), ("slate_auc", slates):
        hits, sizes = np.bincount(own, happened), np.bincount(own)
        if ((hits > 0) & (hits < sizes)).sum() >= _FEWEST_GROUPS:
            metric, groups = name, own

    def measured(own: np.ndarray) -> Jackknife:
        def figures(among: np.ndarray) -> dict[str, float | None]:
            if groups is None:
                return {metric: auc(own[among], happened[among])}
            return {metric: within_slates(own[among], happened[among], groups[among])["slate_auc"]}

        # With a few users, it is their slates that could have come out otherwise.
        return Jackknife(figures, users if len(np.unique(users)) >= _FEWEST_GROUPS else slates)

    found, methods = {name: measured(own) for name, own in scores.items()}, {}
    for name, own in found.items():
        if estimate := own.estimates().get(metric):
            lead = found["model"].lead_over(own)[metric]
            methods[name] = {"value": estimate.value, "interval": estimate.interval_within(0, 1)}
            methods[name] |= {} if name == "model" else {"model_lead": lead.interval}
    return {"metric": metric, "methods": methods}


def _baselines(signals: np.ndarray, names: Sequence[str], usual: float) -> dict[str, np.ndarray]:
    shows, labels, recent = (
        signals[:, names.index(f"item: {name}")].astype(np.float64)
        for name in (f"shows {EVER}", f"labels {EVER}", f"labels {SHORT}")
    )
    rate = (np.expm1(labels) + _PRIOR_SHOWS * usual + 1e-3) / (np.expm1(shows) + _PRIOR_SHOWS + 1)
    rate = rate.clip(max=0.999)  # amounts may add up to more than one a show
    return {"item_rate": np.log(rate / (1 - rate)), "recent_clicks": recent}


def _groups(stages: Stages) -> dict[str, slice]:
    """The columns of each source, with those of the counters under their groups."""
    # The counters have groups of these names too.
    renamed = {
        "attributes": "shared attributes",
        "features": "request features",
        "search": "the query's words",
    }
    groups = {renamed.get(name, name): own for name, own in stages.sources.columns.items()}
    stop = groups.pop("counters").start
    for name, signals in stages.counters.groups.items() if stages.counters else ():
        groups[name] = slice(stop, stop := stop + len(signals))
    return groups


def _worth(
    head: Head, rows: Rows, happened: np.ndarray, whole: dict[str, Any], groups: dict[str, slice]
) -> Iterator[tuple[str, float]]:
    """The AUC, within slates if there are any, that is lost when a group's signals stay at their medians."""
    measure = "auc" if whole.get("slate_auc") is None else "slate_auc"
    for group, own in groups.items():
        if own.stop > own.start and whole[measure] is not None:
            signals = rows.signals.copy()
            signals[:, own] = np.median(signals[:, own], 0)
            left = figures_of(head.logits(signals)[:, 0], happened, rows.slates)[measure]
            yield group, whole[measure] - left
