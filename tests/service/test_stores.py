"""One suite for both stores, through the routes."""

import io
import logging
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import quote

import httpx
import pytest

from jagrank.models.logs.reader import read_log
from jagrank.models.stores import open_store
from jagrank.models.stores.store import MAX_EVENTS, Event
from jagrank.service.transfer.exporting import export_log
from jagrank.service.transfer.import_events import ImportedEvents, import_log
from tests.models.test_logs import histories
from tests.models.test_ranker import IDS
from tests.servers import eventually, server_process, serving


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    (tmp_path / "data").mkdir()
    return str(tmp_path / "data" / "store.db")


@pytest.fixture
def server(shop, location):
    with serving(shop / "model", store=location) as client:
        yield client


def post(server, *events, user="u"):
    return server.post("/v1/events", json={"events": [{"user": user} | event for event in events]})


def stored(server, user="u"):
    return server.get(f"/v1/users/{quote(user, safe='')}/events").json()["events"]


def test_the_next_ranking_reflects_an_event_and_a_late_one_takes_its_place(server):
    first, late, tied = (
        {"item": IDS[0], "action": "cart", "timestamp": 1_700_000_100},
        {"item": "not known yet", "timestamp": 1_700_000_000.25, "id": "7"},
        {"item": IDS[300], "timestamp": 1_700_000_100},
    )
    assert server.rank(user="u").json() == server.rank().json()
    for event in first, late, tied:
        assert post(server, event).json() == {"stored": 1, "repeated": 0}
    assert stored(server) == [late, first, tied]
    del late["id"]
    assert (
        server.rank(user="u", history=IDS[5:6]).json()
        == server.rank(history=[late, first, tied, IDS[5]]).json()
    )


def test_a_stored_event_counts_for_as_long_as_its_item_is_in_the_catalogue(server):
    def used():
        first, again = (server.rank(user="u").json() for _ in range(2))
        assert first == again == server.rank(history=[IDS[0], "later"]).json()
        return first["history"]["used"]

    post(server, {"item": IDS[0]}, {"item": "later"}).raise_for_status()
    assert used() == 1
    server.post("/v1/items", json={"items": [{"item": "later"}]}).raise_for_status()
    assert used() == 2
    server.delete("/v1/items/later").raise_for_status()
    assert used() == 1


def test_a_call_is_stored_whole_or_not_at_all_and_a_retry_once(server):
    events = {"item": "a", "id": 1}, {"item": "b", "id": "2"}, {"item": "again", "id": "1"}
    refused = post(server, *events, {"item": ""})
    assert (refused.status_code, refused.json()["error"][:14], stored(server)) == (422, "events[3].item", [])
    with ThreadPoolExecutor(4) as pool:
        assert (
            sum(reply.json()["stored"] for reply in pool.map(lambda _: post(server, *events), range(8))) == 2
        )
    assert [event["item"] for event in stored(server)] == ["a", "b"]
    assert post(server, *events, user="other").json() == {"stored": 2, "repeated": 1}
    assert post(server, {"item": "c"}, {"item": "c"}).json()["stored"] == 2


def test_users_with_odd_ids_are_kept_apart_and_erased_alone(server):
    users = ["a", "a/events", "/", "a%2Fb", "a/b", "*", "'; DROP TABLE events; --", "é😀", "a\0b", "a\nb"]
    for user in users:
        post(server, {"item": user, "id": "1"}, user=user)
    assert server.delete("/v1/users/a/events").json() == {"erased": 1}
    assert [[event["item"] for event in stored(server, user)] for user in users] == [
        [],
        *([user] for user in users[1:]),
    ]
    assert post(server, {"item": "x", "id": "1"}, user="a").json()["stored"] == 1


def test_past_the_cap_the_oldest_events_go(server):
    post(server, *({"item": n, "timestamp": n, "id": n} for n in range(MAX_EVENTS)))
    post(server, {"item": "new"}, {"item": "too old", "timestamp": -1})
    items = [event["item"] for event in stored(server)]
    assert (len(items), items[0], items[-1]) == (MAX_EVENTS, "1", "new")


def test_an_acknowledged_event_survives_kill_9(model, location, request):
    acknowledged = []

    def write(server):
        with suppress(httpx.TransportError):
            while post(server, {"item": len(acknowledged)}).status_code == 200:
                acknowledged.append(str(len(acknowledged)))

    with (
        server_process("serve", model, "--store", location) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(write, server)
        eventually(lambda: len(acknowledged) > 20)
        server.process.kill()
    if location.startswith("redis"):
        request.getfixturevalue("redis_server").kill()
        request.getfixturevalue("redis_server").start()
    with closing(open_store(location, model)) as store:
        assert [event.item for event in store.history("u")][: len(acknowledged)] == acknowledged


def test_an_outage_costs_only_stored_users_and_ends_by_itself(server, location, request, tmp_path, caplog):
    caplog.set_level(logging.INFO, "jagrank")
    post(server, {"item": IDS[0]})
    if location.startswith("redis"):
        down, up = (getattr(request.getfixturevalue("redis_server"), step) for step in ("kill", "start"))
    else:
        down, up = (
            lambda: (tmp_path / "data").rename(tmp_path / "x"),
            lambda: (tmp_path / "x").rename(tmp_path / "data"),
        )
    down()
    replies = (
        post(server, {"item": "lost"}),
        server.rank(user="u"),
        server.rank(),
        server.get("/health/ready"),
    )
    assert [reply.status_code for reply in replies] == [503, 503, 200, 200]
    assert server.metric("jagrank_store_fault") == 1 and server.metric("jagrank_store_failures_total") >= 2
    up()
    eventually(lambda: server.rank(user="u").status_code == 200)
    assert [event["item"] for event in stored(server)] == IDS[:1]
    failing, working = (message for message in caplog.messages if message.startswith("The store"))
    assert "fails: cannot use" in failing and "works again" in working
    assert server.metric("jagrank_store_fault") == 0


def test_a_store_that_answers_reads_has_not_recovered_until_it_takes_a_write(shop, tmp_path, caplog):
    caplog.set_level(logging.INFO, "jagrank")
    with serving(shop / "model", store=str(path := tmp_path / "store.db")) as server:
        post(server, {"item": "first"})
        with closing(sqlite3.connect(path)) as database:
            database.execute(
                "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'no room'); END"
            )
            for _ in range(3):
                assert (post(server, {"item": "a"}).status_code, server.rank(user="u").status_code) == (
                    503,
                    200,
                )
            assert server.metric("jagrank_store_fault") == 1
            database.execute("DROP TRIGGER full")
        assert post(server, {"item": "a"}).status_code == 200
    failing, working = (message for message in caplog.messages if message.startswith("The store"))
    assert failing.endswith("no room") and "works again" in working


@pytest.mark.parametrize("times", [("5.5", "9", "9", "7"), ("",) * 4])
def test_importing_twice_is_importing_once_and_an_export_reads_back(location, tmp_path, times):
    rows = 'u,"a,""b""",view,{}\nu,007,,{}\nu,007,,{}\nv,7,4.0,{}\n'.format(*times)
    (tmp_path / "in.csv").write_text(f"user,item,action,time\n{rows}")
    log, exported = read_log(tmp_path / "in.csv"), io.StringIO()
    with closing(open_store(location, tmp_path)) as store:
        assert [import_log(log, store), import_log(log, store)] == [
            ImportedEvents(added=4),
            ImportedEvents(present=4),
        ]
        assert export_log(store, exported) == 4
    (tmp_path / "out.csv").write_text(exported.getvalue())
    assert histories(read_log(tmp_path / "out.csv")) == histories(log)


def test_a_split_history_holds_each_event_once_whatever_the_ties_and_missing_times(location, tmp_path):
    choose = random.Random(0)
    with closing(open_store(location, tmp_path)) as store:
        for user in map(str, range(30)):
            times = choose.choices([None, 1.0, 2.0, 3.5], k=choose.randrange(12))
            store.append([(user, Event(f"é{n}", "cart", moment)) for n, moment in enumerate(times)])
            whole, cut = store.history(user), choose.randrange(1, 8)
            older, oldest_time, newest = store.split_history(user, cut)
            assert [event[:3] for event in newest] == [event[:3] for event in whole[-cut:]]
            assert sorted(older.split(b"\xff")[:-1]) == sorted(x.item.encode() for x in whole[:-cut])
            assert not older or oldest_time == whole[0].timestamp


def test_a_store_tells_whether_any_event_names_no_impression(store):
    assert not store.has_plain_events()
    store.append([("ada", Event("a", "click", 1.0, None, "slate"))])
    assert not store.has_plain_events()
    store.append([("ada", Event("a", "order", 2.0))])
    assert store.has_plain_events()
