# ruff: noqa: F811
import gc
import json
import re
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagrank.models import Ranker
from jagrank.models.stores.pins import Pin
from jagrank.service.engine import versions
from tests.models.damage import DAMAGE
from tests.models.test_ranker import IDS
from tests.servers import eventually, server_process, serving
from tests.service.test_cli import jagrank  # noqa: F401

BODY = {"history": IDS[:5], "candidates": IDS[7:8]}


def load(server, version):
    return server.post("/v1/models/load", json={"version": version})


def live(server):
    return server.rank().json()["model_version"]


def test_under_load_no_request_fails_or_mixes_versions_and_old_ones_are_freed(model):
    expected = {
        version: Ranker.load(model, version=version).rank(**BODY).items[0].score for version in (1, 2)
    }
    assert abs(expected[1] - expected[2]) > 0.01
    done, replies, tables = threading.Event(), [], []

    def send():
        while not done.is_set():
            replies.append(server.rank(**BODY))

    with serving(model, cache_rows=64) as server, ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(send) for _ in range(2)]
        try:
            for version in [1, 2] * 3:
                tables.append(weakref.ref(server.service.versions.live.scorer.table))
                assert load(server, version).json() == {
                    "versions": [1, 2],
                    "model_version": version,
                    "pinned": version,
                }
                assert live(server) == version
        finally:
            done.set()
        assert [sender.result() for sender in senders] == [None, None]
        eventually(lambda: gc.collect() >= 0 and not any(table() for table in tables), seconds=20)
    for reply in (reply.raise_for_status().json() for reply in replies):
        assert reply["items"][0]["score"] == pytest.approx(expected[reply["model_version"]], abs=1e-4)


def test_swaps_of_live_counters_give_their_memory_back(news, tmp_path):
    def private_after_a_swap():
        load(server, 1).raise_for_status()
        return float(re.search(r'kind="private"} (\S+)', server.get("/metrics").text)[1])

    with server_process("serve", shutil.copytree(news / "model", tmp_path / "model")) as server:
        first = private_after_a_swap()
        assert min([private_after_a_swap() for _ in range(10)][-3:]) < first + (50 << 20)


def test_a_bad_version_is_refused_while_the_old_one_serves(model):
    with serving(model, version=1) as server:
        for number, (cause, damage) in enumerate(DAMAGE.items(), 3):
            damage(shutil.copytree(model / "2", model / str(number)))
            reply = load(server, number)
            assert (reply.status_code, cause in reply.json()["error"]) == (422, True)
        asked = 99, -1, "../2", "2", 2.5, True, None, "latest"
        assert [load(server, version).status_code for version in asked] == [404, 404] + [422] * 6
        assert (live(server), server.get("/v1/models").json()["pinned"]) == (1, None)


def test_a_second_swap_at_once_gets_409(model, monkeypatch):
    with serving(model) as server, ThreadPoolExecutor(1) as pool:
        checking, release = threading.Event(), threading.Event()
        monkeypatch.setattr(versions, "check_scores", lambda _: (checking.set(), release.wait()))
        first = pool.submit(load, server, 1)
        checking.wait()
        second, meanwhile = load(server, 2), live(server)
        release.set()
        assert (first.result().status_code, second.status_code, meanwhile) == (200, 409, 2)


@pytest.mark.parametrize("shared", [False, True])
def test_the_pin_reaches_other_servers_and_survives_a_restart(model, shared, request):
    store = request.getfixturevalue("redis_server").url if shared else None
    with serving(model, store=store) as one, serving(model, store=store) as other:
        assert not (model / "store.db").exists()
        load(one, 1)
        eventually(lambda: live(other) == 1)
    with serving(model, store=store) as one, serving(model, store=store, version=2) as named:
        assert (live(one), live(named)) == (1, 2)
        assert load(named, "latest").json()["pinned"] is None
        eventually(lambda: live(one) == 2)


def test_a_channel_has_a_pin_of_its_own(jagrank, model, location):
    assert jagrank("promote", model, 1, "--store", location) == (0, "Version 1 is pinned.\n")
    with (
        serving(model, store=location) as production,
        serving(model, store=location, channel="canary") as canary,
    ):
        assert (live(production), live(canary)) == (1, 2)
        load(canary, 2).raise_for_status()
        assert "in use: 1" in jagrank("prune", model, "--keep", 1, "--store", location)[1]
    with serving(model, store=location) as production:
        assert live(production) == 1
    (requests := model / "requests").write_text("{}")
    for flags, version in ((), 1), (("--channel", "canary"), 2), (("--version", 2), 2):
        assert (
            json.loads(jagrank("rank", model, requests, "--store", location, *flags)[1])["model_version"]
            == version
        )
    assert (
        "in use: 1"
        in jagrank(
            "prune",
            model,
            "--keep",
            1,
            "--store",
            location,
        )[1]
    )
    DAMAGE["cut off"](model / "2")
    assert "will not load" in jagrank("promote", model, 2, "--store", location)[0]
    assert "--channel takes" in jagrank("promote", model, 1, "--channel", "a b")[0]


def test_a_pin_that_will_not_load_is_tried_ever_more_seldom_and_holds_up_no_swap(model, monkeypatch, caplog):
    DAMAGE["NaN"](shutil.copytree(model / "2", model / "3"))
    monkeypatch.setattr(versions, "_POLL_SECONDS", 0.01)
    tries, release, prepare = [], threading.Event(), versions.Versions._load

    def slowly(self, version):
        tries.append(time.monotonic())
        if len(tries) == 4:
            release.wait()
        return prepare(self, version)

    monkeypatch.setattr(versions.Versions, "_load", slowly)
    with serving(model, version=2) as server, ThreadPoolExecutor(1) as pool:
        server.service.versions._pins.set(Pin(3))
        try:
            eventually(lambda: len(tries) == 4)
            mending = pool.submit(load, server, 1)
            eventually(lambda: server.service.versions._ordered or mending.done())
        finally:
            release.set()
        assert (mending.result().status_code, live(server)) == (200, 1)
    assert tries[3] - tries[2] >= 0.64
    assert caplog.text.count("Cannot follow the pin") == 1


@pytest.mark.parametrize("kind", ["shop", "news"])
def test_the_first_version_is_freed_though_the_collector_is_frozen(kind, request, tmp_path):
    def freeze(service):
        first.extend(map(weakref.ref, (service.versions.live, service.versions.live.scorer.forward._cache)))
        gc.freeze()

    first, folder = [], shutil.copytree(request.getfixturevalue(kind) / "model", tmp_path / "model")
    (folder / "3").mkdir()  # the error of passing it over is garbage that leads to the frames which load
    gc.disable()
    try:
        with serving(folder, before_start=freeze, cache_rows=64) as server:
            server.rank(**BODY).raise_for_status()
            load(server, 1).raise_for_status()
            eventually(lambda: not any(reference() for reference in first), seconds=20)
    finally:
        gc.unfreeze()
        gc.enable()
