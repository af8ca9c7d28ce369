# ruff: noqa: F811
"""Serving several versions at once, and reading what came of it."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from benchmarks.releases.experiments import simulated
from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pin
from jagrank.models.stores.store import Event, Impression
from jagrank.service import Client
from jagrank.service.releases.experiment import summarise
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_following import ITEMS, report, same, scores
from tests.service.test_swaps import load

USERS = [f"user-{n}" for n in range(10_000)]


def split(server, shares):
    return server.post("/v1/models/split", json={"shares": shares})


def versions_of(server, users=USERS[:40], **fields):
    return [server.rank(user=user, **fields).raise_for_status().json()["model_version"] for user in users]


def test_users_fall_in_their_shares_and_a_ramp_moves_them_one_way():
    def canaries(shares, version):
        pin = Pin.read(Pin.splitting(shares, None).text())
        return {user for user in USERS if pin.version_for(user) == version}

    tenth = canaries({2: 0.9, 3: 0.1}, 3)
    assert len(tenth) == pytest.approx(1_000, abs=100)
    assert tenth < canaries({3: 0.2, 2: 0.8}, 3)
    assert len(tenth & canaries({3: 0.9, 4: 0.1}, 4)) < 200
    assert not canaries({2: 0, 3: 1}, 2)


def test_a_split_fails_no_request_reaches_every_server_and_survives_a_restart(jagrank, model, location):
    done, statuses = threading.Event(), set()

    def send():
        while not done.is_set():
            statuses.add(one.rank(user="user-1").status_code)

    with serving(model, store=location) as one, serving(model, store=location) as other:
        with ThreadPoolExecutor(1) as pool, Client(one.url) as client:
            sender = pool.submit(send)
            try:
                reply = client.split({1: 0.4, 2: 0.6})
            finally:
                done.set()
        assert (sender.result(), statuses) == (None, {200})
        assert (reply["shares"], reply["model_version"]) == ({1: 0.4, 2: 0.6}, 2)
        assert reply["memory_bytes"][1] > (model / "1" / "items.safetensors").stat().st_size
        eventually(lambda: "shares" in other.get("/v1/models").json())
        assert set(expected := versions_of(other)) == {1, 2}
        assert other.metric('jagrank_version_request_seconds_count{version="1"}') == expected.count(1)
        assert other.metric('jagrank_version_share{version="1"}') == 0.4
        assert versions_of(one) == expected
        assert set(versions_of(one, model_version=1)) == {1}
        assert (one.rank().json()["model_version"], one.rank(model_version=3).status_code) == (2, 404)

    (requests := model / "requests").write_text("\n".join(json.dumps({"user": user}) for user in USERS[:40]))
    offline = list(map(json.loads, jagrank("rank", model, requests, "--store", location)[1].splitlines()))
    with serving(model, store=location) as server:
        assert [server.rank(user=user).json() for user in USERS[:40]] == offline
        assert versions_of(server) == expected
        assert "shares" not in load(server, 1).json()
        assert set(versions_of(server)) == {1}


def test_a_bad_split_changes_nothing(model):
    with serving(model) as server:
        bad = {}, [1], {"1": 0.5}, {"one": 1}, {"01": 1}, {"1": True}, {"1": 1.5, "2": -0.5}, {"1": "1"}
        assert {split(server, shares).status_code for shares in bad} == {422}
        assert split(server, {"1": 0.5, "7": 0.5}).status_code == 404
        assert server.get("/v1/models").json() == {"versions": [1, 2], "model_version": 2, "pinned": None}


def test_every_version_of_a_split_counts_every_write(news, tmp_path):
    store = str(tmp_path / "store.db")
    with serving(news / "model", store=store) as server:
        split(server, {"1": 1, "2": 0}).raise_for_status()
        report(server)
        in_the_split = scores(server)
    with serving(news / "model", store=store, version=1) as alone:
        assert scores(alone) == same(in_the_split)


def test_a_context_that_only_one_version_reads_fails_on_none(model, news):
    shutil.copytree(news / "model" / "1", model / "3")
    with serving(model) as server:
        split(server, {"2": 0.5, "3": 0.5}).raise_for_status()
        assert set(versions_of(server, candidates=ITEMS, context={"device": "phone"})) == {2, 3}
        assert server.rank(user="user-1", context={"devise": "phone"}).status_code == 422


def test_about_one_in_twenty_intervals_of_equal_versions_misses_zero():
    def lead(seed, lift):
        found = summarise(simulated(seed, 300, lift), {1: 0.5, 2: 0.5}, "click")
        return np.sign(found["differences"][0]["labels"]["click"]["interval"]).sum() / 2

    assert 3 <= sum(lead(seed, 1.0) != 0 for seed in range(200)) <= 19
    assert lead(0, 3.0) == 1


def test_an_experiment_counts_from_its_split_and_warns_of_wrong_shares(jagrank, model):
    def show(users, moment):
        store.add_impressions(
            [
                Impression(f"s{moment}", user, ["a", "b"], {}, moment, 1 + at % 2)
                for at, user in enumerate(users)
            ]
        )
        store.append([(user, Event("a", "liked", moment, None, f"s{moment}")) for user in users[1::4]])

    with closing(open_store(None, model)) as store, serving(model) as server:
        show(USERS[:100], 1_000)
        split(server, {"1": 0.5, "2": 0.5}).raise_for_status()
        assert "no impression" in jagrank("experiment", model)[0]
        show(USERS[:200], 2_000)
        split(server, {"2": 0.5, "1": 0.5}).raise_for_status()
        found = json.loads(jagrank("experiment", model, "--json")[1])
        assert [(x["impressions"], x["labels"]["liked"]["rate"]) for x in found["versions"].values()] == [
            (100, 0),
            (100, 0.25),
        ]
        assert found["warnings"] == []
        assert "+0.2500 (+0.19" in jagrank("experiment", model)[1]
        split(server, {"1": 0.9, "2": 0.1}).raise_for_status()
        warnings = json.loads(jagrank("experiment", model, "--json", "--since", 0)[1])["warnings"]
        assert "Version 2 has 50.0% of the users, and its share is 10.0%" in warnings[1]
