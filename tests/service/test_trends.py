"""Live counts on a next-item version: what sells now rises, with no retraining."""

import random
import shutil
import time

import numpy as np
import pandas as pd
import pytest

from jagrank.models import Ranker, train
from jagrank.models.feed import ANONYMOUS, Labelled
from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401

ITEMS = [f"i{n}" for n in range(60)]
HOUR = 3_600


def fads(start, hours, seed=0):
    """Every six hours another item sells far more than the rest."""
    choose = random.Random(seed)
    hot = [choose.choice(ITEMS) for _ in range(hours // 6)]
    for moment in range(0, hours * HOUR, 180):
        item = hot[moment // (6 * HOUR)] if choose.random() < 0.4 else choose.choice(ITEMS)
        yield {"user": f"u{choose.randrange(600)}", "item": item, "timestamp": start + moment}


@pytest.fixture(scope="module")
def log():
    return list(fads(int(time.time()) - 250 * HOUR, 240))


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    out = tmp_path_factory.mktemp("fads")
    train(pd.DataFrame(log), out, split="time", epochs=1, progress=False).close()
    return out


def burst(log, item):
    moments = (log[-1]["timestamp"] + 5 * HOUR + 60 * n for n in range(20))
    return [{"user": f"b{n}", "item": item, "timestamp": at, "id": "1"} for n, at in enumerate(moments)]


def test_the_report_shows_what_live_counts_gain_and_a_steady_log_does_without(folder, ranker):
    report = Ranker.load(folder).report
    assert report["parts"]["trend"]["kept"]
    assert report["with_live_counts"]["mrr"] > 2 * report["model"]["mrr"]
    assert ranker.following is None and not ranker.report["parts"]["trend"]["kept"]


def test_what_sells_now_rises_once_and_stays_so_after_a_restart(folder, log, location):
    def ranked(client):
        asked = {"history": ["i1"], "top_k": 60}, {"history": ["i1"], "candidates": ITEMS}, {"top_k": 60}
        return [client.rank(**fields).json()["items"] for fields in asked]

    with serving(folder, store=location) as client:
        before = ranked(client)
        client.post("/v1/events", json={"events": log[-50:]}).raise_for_status()  # training had these
        assert ranked(client) == before
        item = before[0][30]["item"]
        client.post("/v1/events", json={"events": burst(log, item)}).raise_for_status()
        after = ranked(client)
        assert [items[0]["item"] for items in after] == [item] * 3
        client.post("/v1/events", json={"events": burst(log, item)}).raise_for_status()
        assert ranked(client) == after
        assert client.rank(user="b1").json()["history"]["used"] == 1
        assert "jagrank_impression_age_seconds" not in client.get("/metrics").text
    with serving(folder, store=location) as client:
        assert ranked(client) == after


def test_the_order_of_arrival_does_not_matter(folder, log):
    facts = [
        Labelled(ANONYMOUS, x["timestamp"], x["item"], None, {}) for x in fads(log[-1]["timestamp"] + 1, 6, 1)
    ]
    lifts = []
    for order in facts, random.Random(0).sample(facts, len(facts)):
        trends = Ranker.load(folder).following.counts
        trends.contents()["clock.pace"][:] = 1e18, 0  # no pause is a silence
        trends.follow(order)
        lifts.append(trends.every_lift())
    assert np.ptp(lifts[0]) > 1
    np.testing.assert_allclose(*lifts, atol=1e-5)


def test_a_retrained_version_counts_on_from_the_end_of_its_own_log(jagrank, folder, log, tmp_path):  # noqa: F811
    later = list(fads(log[-1]["timestamp"] + 180, 6, seed=1))
    pd.DataFrame(log + later).to_csv(file := tmp_path / "events.csv", index=False)
    model = shutil.copytree(folder, tmp_path / "model")
    assert "Version 2 continues" in jagrank("retrain", model, file)[1]
    trends = Ranker.load(model, version=2).following.counts
    trends.follow([Labelled(1, x["timestamp"], x["item"], None, {}) for x in later[:-5]])
    assert not trends.every_lift().any()
    trends.follow([Labelled(1, x["timestamp"], x["item"], None, {}) for x in burst(later, "i7")])
    assert trends.every_lift().argmax() == Ranker.load(model, version=2).model.vocabulary.rows(["i7"])[0]
