"""The sentence with which a report starts."""

import numpy as np
import pytest

from jagrank.models.storage.folder import load_version
from jagrank.models.tasks.outcomes import evaluation
from jagrank.service.commands.reports import impressions, next_item, retrained
from jagrank.service.commands.reports.page import report_as_page
from jagrank.service.commands.reports.text import report_as_text


@pytest.mark.parametrize(
    ("leads", "outcome"),
    [
        ([[0.01, 0.2], [0.1, 0.3]], "beats both baselines"),
        ([[-0.01, 0.2], [0.1, 0.3]], "cannot be told apart from co-occurrence and beats popularity"),
        ([[-0.2, -0.1], [-0.3, -0.1]], "loses to both baselines"),
    ],
)
def test_a_next_item_version_goes_by_the_paired_interval(leads, outcome):
    def figures(ndcg):
        return {"ndcg@10": ndcg, "intervals": {"ndcg@10": [ndcg - 0.1, ndcg + 0.1]}}

    report = {"model": figures(0.3), "chance": 0.05}
    for method, lead in zip(["cooccurrence", "popularity"], leads, strict=True):
        report[method] = figures(0.2) | {"model_lead": {"ndcg@10": lead}}
    said = "its NDCG@10 is 0.300 (0.200-0.400), against 0.200 for co-occurrence and 0.200 for popularity"
    assert next_item.verdict(report) == f"The model {outcome}: {said}."
    assert "cannot be told apart from chance" in next_item.verdict(report | {"chance": 0.25})


def said_of(scores, happened, slates, users):
    verdict = evaluation.verdict_on(scores, happened, slates, users)
    return impressions.verdict({"model": {}, "verdict": verdict})


@pytest.mark.parametrize("slate_size", [1, 5])
def test_coin_flips_get_no_verdict(slate_size):
    verdicts, slates = [], np.arange(600) // slate_size
    for seed in range(40):
        random = np.random.default_rng(seed)
        scores = {name: random.normal(size=600) for name in ("model", "item_rate", "recent_clicks")}
        verdicts.append(said_of(scores, random.random(600) < 0.3, slates, slates % 60))
    assert sum("beats" in said or "loses" in said for said in verdicts) <= 2


def test_knowing_which_users_click_is_not_ranking():
    random, rows = np.random.default_rng(0), np.arange(3_000)
    keenness, appeal = random.normal(size=100)[rows % 100], random.normal(size=len(rows))
    happened = 2 * keenness + appeal + random.normal(size=len(rows)) > 0
    scores = {"model": keenness, "item_rate": appeal, "recent_clicks": appeal}
    assert "loses to both baselines: its AUC within users is 0.500" in said_of(
        scores, happened, rows, rows % 100
    )
    scores = {"model": appeal, "item_rate": keenness, "recent_clicks": keenness}
    assert "beats both baselines" in said_of(scores, happened, rows, rows % 100)


@pytest.mark.parametrize("kind", [next_item, impressions])
def test_an_untested_version_claims_nothing(kind):
    assert "not known" in kind.verdict({"model": None})


@pytest.mark.parametrize(
    ("interval", "outcome"), [([-0.2, -0.1], "loses to"), (None, "cannot be told apart from")]
)
def test_a_retrained_version_is_held_against_its_parent(interval, outcome):
    run = {"parent": 2, "parent_model": {"auc": 0.7}, "differences": {"auc": {"interval": interval}}}
    said = retrained.verdict({"model": {"auc": 0.6}, "retrained": run | {"refusal": "it is worse"}})
    assert said.startswith(f"The model {outcome} version 2") and "refused: its AUC is 0.600" in said


@pytest.mark.parametrize("site", ["shop", "news"])
@pytest.mark.parametrize("render", [report_as_text, report_as_page])
def test_a_weak_model_gets_advice_and_its_warnings_under_the_verdict(request, site, render):
    report = load_version(request.getfixturevalue(site) / "model")[1].report
    report["origin"]["warnings"] = ["40 rows were skipped"]
    if site == "shop":
        report["chance"] = 1
    else:
        for own in report["verdict"]["methods"].values():
            own["interval"] = [0.4, 0.6]
    text = render(2, report)
    parts = "told apart from chance", "What to do next", "jagrank inspect", "40 rows were skipped", "rests on"
    assert (places := list(map(text.index, parts))) == sorted(places)
