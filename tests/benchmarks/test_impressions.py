"""The impression benchmark's peers and measures, at toy sizes."""

import json
from copy import copy

import numpy as np
import pytest
import torch

from benchmarks import impressions
from benchmarks.impressions import counting, features, measures, serving, workloads
from tests.servers import program


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    return workloads.news(tmp_path_factory.mktemp("news"), quick=True)


def with_rows(work, rows):
    changed = copy(work)
    vars(changed)["rows"] = rows
    return changed


@pytest.mark.parametrize("peer", ["item-rate", "recent-clicks", "lightgbm"])
def test_a_peer_sees_nothing_of_its_own_moment_or_later(news, peer):
    see = {
        "item-rate": counting.item_rate,
        "recent-clicks": counting.recent_clicks,
        "lightgbm": lambda work: features.replay(work, features.Features.of(work))[news.cut :],
    }[peer]
    rows = news.rows.assign(time=news.rows.time // 1800 * 1800)  # so that slates share moments
    times = rows.time[news.cut :]
    moment = rows[news.cut :].groupby("time").slate.nunique()[:-5].idxmax()
    past = rows.time < moment
    changed = rows.assign(clicked=rows.clicked.where(past, 1 - rows.clicked), position=rows.position * past)
    before, after = see(with_rows(news, rows)), see(with_rows(news, changed))
    np.testing.assert_array_equal(before[times <= moment], after[times <= moment])
    assert not np.array_equal(before, after, equal_nan=True)


def test_the_item_rate_is_that_of_a_plain_count(news):
    rows, prior = news.rows, news.rows.clicked[: news.cut].mean()
    for row, rate in list(zip(rows[news.cut :].itertuples(), counting.item_rate(news), strict=True))[::50]:
        past = rows.clicked[(rows["item"] == row.item) & (rows.time < row.time)]
        assert rate[0] == pytest.approx((past.sum() + 10 * prior) / (len(past) + 10))


def test_the_measures_on_a_worked_example():
    scores, truth, slates = np.array([[3, 2, 1, 5, 4], [0, 1, 0, 1, 0], [0, 0, 0, 1, 1]])
    assert measures.auc(scores, truth) == pytest.approx(4 / 6)
    assert measures.auc(scores, truth, slates) == 0.75
    assert measures.auc(0 * scores, truth, slates) == 0.5
    assert measures.ndcg(scores, truth, slates) == pytest.approx((1 / np.log2(3) + 1) / 2)


def test_every_peer_is_judged_on_the_news():
    rows = {row["peer"]: row for row in impressions.run(torch.device("cpu"), quick=True, only="quality/news")}
    assert {"item-rate", "recent-clicks", "lightgbm", "lightgbm-pointwise"} <= set(rows)
    assert rows["lightgbm"]["slate_auc"] > 0.55


def test_the_lightgbm_server_gives_the_offline_scores(news, tmp_path):
    program("redis-server")
    with serving.lightgbm_peer(news, tmp_path, workers=1) as server:  # which compares them
        assert len(json.loads(server.replies[0])["items"]) == 100
