import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagrank.models import Ranker
from jagrank.service.engine import versions
from tests.models.damage import DAMAGE
from tests.models.test_ranker import IDS
from tests.servers import eventually, serving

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


def test_a_bad_version_is_refused_while_the_old_one_serves(model):
    with serving(model, version=1) as server:
        for number, (cause, damage) in enumerate(DAMAGE.items(), 3):
            damage(shutil.copytree(model / "2", model / str(number)))
            reply = load(server, number)
            assert (reply.status_code, cause in reply.json()["error"]) == (422, True)
        asked = 99, -1, "../2", "2", 2.0, True, None, "latest"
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
