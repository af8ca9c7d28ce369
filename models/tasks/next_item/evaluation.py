"""Measuring a model, and two baselines, on held-out events."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...scoring.batch import NO_ROWS, SHORTLIST, end_to_end
from ...scoring.choice import best_first
from ...scoring.scorer import Scorer
from ...signals.boundary import NO_LOG
from ...signals.neighbours import NEARBY
from ...signals.source import Serving
from ...training.items import spans
from ...training.measures import auc
from ...training.sequences.past import Past
from ...training.sequences.ranks import TOP, by_model, judge
from .trending import TrendWeights

_BASELINE_NEIGHBOURS = 2_000
_LIVE_BATCHES = 500
_FEWEST_UNTIED = 20
_LENGTH_EDGES = (1, 2, 5, 10, 20, 50, 100, 200, 500)
METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hr@10": lambda ranks: 1.0 * (ranks <= TOP),
    "ndcg@10": lambda ranks: (ranks <= TOP) / np.log2(1 + ranks),
    "mrr": lambda ranks: 1 / ranks,
}


def by_cooccurrence(past: Past) -> Iterator[np.ndarray]:
    """The baseline's rankings: by the last ten events' neighbours, and then by popularity."""
    neighbours, counts = past.events.neighbours(NEARBY, _BASELINE_NEIGHBOURS), past.popularity.counts
    for query in past.queries():
        recent = query.history.items[-TOP:]
        rows = np.union1d(neighbours.reach(recent), past.popularity.top(SHORTLIST, query.excluded))
        rows = rows[~np.isin(rows, query.excluded)]
        near = neighbours.evidence(*end_to_end([recent]), *end_to_end([rows]))[:, 0]
        yield rows[np.lexsort([-counts[rows], -near])[:SHORTLIST]]


def evaluate(scorer: Scorer, past: Past) -> dict[str, Any]:
    outcomes = {
        "model": judge(by_model(scorer, past), past),
        "popularity": judge(
            (past.popularity.top(SHORTLIST, query.excluded) for query in past.queries()), past
        ),
        "cooccurrence": judge(by_cooccurrence(past), past),
    }

    def figures(among: np.ndarray) -> dict[str, Any]:
        found = {name: _figures(outcome.ranks[among]) for name, outcome in outcomes.items()}
        for name in outcomes.keys() - {"model"}:
            ours, theirs = outcomes["model"].ranks[among], outcomes[name].ranks[among]
            found[name]["model_lead"] = {
                x: _interval(gain(ours) - gain(theirs), -1) for x, gain in METRICS.items()
            }
        return {"targets": int(among.sum())} | found

    moments, ranks = past.data.moments, outcomes["model"].ranks
    tied = moments[past.targets] == moments[past.targets - 1]
    report, buckets = figures(np.ones_like(tied)), np.digitize(past.history_lengths, _LENGTH_EDGES) - 1
    for name, outcome in outcomes.items():
        report[name]["coverage"] = outcome.shown / int(past.known.sum())
    untied = figures(~tied) if 0 < tied.mean() < 1 else None
    return report | {
        "shortlist_recall": float(np.isfinite(ranks).mean()),
        "unknown_share": float((~past.known[past.answers]).mean()),
        "tied_share": float(tied.mean()),
        "untied": untied,
        "headline": "untied" if _ties_matter(report, untied) else "all",
        "chance": float(METRICS["ndcg@10"](1 + np.arange(past.known.sum())).mean()),
        "action_auc": _action_auc(scorer, past),
        "by_history_length": [{"from": _LENGTH_EDGES[b]} | figures(buckets == b) for b in np.unique(buckets)],
    }


def with_live_counts(scorer: Scorer, past: Past, weights: TrendWeights) -> dict[str, Any]:
    """The model's figures, if a server has been told every event before each target's moment."""
    data = past.data
    serving = Serving(data.items.vocabulary, scorer.stages.retriever, bool, bool)
    trend = weights.after(data, past.ends, NO_LOG).opened(serving)
    assert trend.live
    scorer.stages = scorer.stages.with_source("trend", trend)
    items, moments = data.in_time_order(spans(past.ends, data.offsets[1:] - past.ends))
    stops, queries, counted = moments.searchsorted(data.moments[past.targets]), list(past.queries()), 0
    rankings = [NO_ROWS] * len(queries)
    # Targets that are ranked together get the counts of the earliest.
    for cases in np.array_split(stops.argsort(), min(len(stops), _LIVE_BATCHES)):
        trend.live.count(items[counted : stops[cases[0]]], moments[counted : stops[cases[0]]])
        counted = stops[cases[0]]
        for case, found in zip(cases, scorer.score_all(queries[case] for case in cases), strict=True):
            rankings[case] = found.rows[best_first(found.scores)[1]]
    return _figures(judge(rankings, past).ranks)


def _ties_matter(report: dict[str, Any], untied: dict[str, Any] | None) -> bool:
    """Whether the figure of all targets is one that those which do not tie could not have given."""
    if not untied or untied["targets"] < _FEWEST_UNTIED:
        return False
    least, most = untied["model"]["intervals"]["hr@10"]
    return not least <= report["model"]["hr@10"] <= most


def _figures(ranks: np.ndarray) -> dict[str, Any]:
    gains = {metric: gain(ranks) for metric, gain in METRICS.items()}
    means = {metric: float(values.mean()) for metric, values in gains.items()}
    return means | {"intervals": {metric: _interval(values, 0) for metric, values in gains.items()}}


def _interval(values: np.ndarray, least: float) -> list[float]:
    """95%, by the normal approximation, widened by one part in n so that it never shrinks to a point."""
    reach = 1.96 * values.std() / np.sqrt(len(values)) + 1 / len(values)
    return np.clip([values.mean() - reach, values.mean() + reach], least, 1).tolist()


def _action_auc(scorer: Scorer, past: Past) -> dict[str, float | None]:
    outcomes = past.data.outcomes[past.targets]
    usable = past.known[past.answers] & (outcomes >= 0)
    if not scorer.network.action_head or not usable.any():
        return {}
    asked = zip(past.queries(), past.answers[:, None], usable, strict=True)
    found = scorer.score_all(query._replace(candidates=answer) for query, answer, use in asked if use)
    chances = np.concatenate([scores.actions for scores in found])
    return {name: auc(chances[:, i], outcomes[usable] == i) for i, name in enumerate(past.settings.predicted)}
