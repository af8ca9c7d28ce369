"""The same version and the same stored data give the same scores, however the server came by them."""

import json
import logging
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagrank.models import Ranker
from jagrank.models.requests.rank import RANK
from jagrank.models.stores.retention import set_retention
from jagrank.models.stores.store import SPAN, Event, Impression
from jagrank.service.engine import upkeep, versions
from jagrank.service.engine.follower import Follower
from tests.servers import eventually, server_process, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_swaps import load

COLUMNS = (
    "--label",
    "clicked",
    "--slate-col",
    "impression_id",
    "--position-col",
    "position",
    "--context",
    "device",
)
LATER = 1_735_689_600 + 20 * 86_400  # after the training log
ITEMS = [f"article-{n}" for n in range(150, 156)] + ["new-1", "new-2"]
USERS = "reader-1", "reader-2", "newcomer"
PAGES = [
    {
        "id": f"s{n}",
        "user": USERS[n % 3],
        "items": (ITEMS * 2)[n % 8 : n % 8 + 5],
        "context": {"device": "phone"},
        "timestamp": LATER + 60 * n,
    }
    for n in range(12)
]
CLICKS = [{"user": page["user"], "item": page["items"][1], "impression": page["id"]} for page in PAGES]
CLICKS += [{"user": "reader-1", "item": "new-1", "id": "by-itself", "timestamp": LATER + 5}]


def report(server, pages=PAGES, clicks=CLICKS):
    server.post("/v1/impressions", json={"impressions": pages}).raise_for_status()
    server.post("/v1/events", json={"events": clicks}).raise_for_status()


def requests(users=USERS):
    return [{"user": user, "candidates": ITEMS, "context": {"device": "phone"}} for user in users]


def in_order(replies):
    return [x["score"] for reply in replies for x in sorted(reply["items"], key=lambda x: x["item"])]


def scores(server, users=USERS):
    return in_order(server.rank(**request).raise_for_status().json() for request in requests(users))


def same(expected):
    return pytest.approx(expected, abs=1e-4)


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.fixture(scope="module")
def model(news):
    """Read only, so every server is given a store."""
    return news / "model"


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    """The scores before any report, and after all of it."""
    with serving(model, store=str(tmp_path_factory.mktemp("expected") / "store.db")) as server:
        before = scores(server)
        report(server)
        return before, scores(server)


def test_the_next_ranking_counts_each_write(model, location, monkeypatch):
    monkeypatch.setattr(upkeep, "_POLL_SECONDS", 1_000)
    with serving(model, store=location) as server:
        last = scores(server)
        for pages, clicks in (PAGES, []), ([], CLICKS[:-1]), ([], CLICKS[-1:]):
            report(server, pages, clicks)
            assert last != same(last := scores(server))


def test_retried_and_reordered_calls_and_a_swap_and_back(model, location, expected):
    with serving(model, store=location) as server:
        report(server, PAGES[::6], [])  # what first ends a silence sets the clock by which counts fade
        report(server, [], CLICKS[::-2])
        report(server, PAGES[:4:-1], CLICKS[::-1])
        assert load(server, 1).status_code == 200
        report(server, PAGES[::-1])
        report(server)
        assert scores(server) != same(expected[1])
        assert load(server, 2).status_code == 200
        assert scores(server) == same(expected[1])


def test_a_kill_and_the_offline_command(jagrank, model, expected, tmp_path):  # noqa: F811
    model, store = shutil.copytree(model, tmp_path / "model"), str(tmp_path / "store.db")
    with server_process("serve", model, "--store", store, "--keep-impressions", 7) as server:
        report(server)
    with serving(model, store=store) as server:
        assert scores(server) == same(expected[1])
    (tmp_path / "requests").write_text("\n".join(map(json.dumps, requests())))
    output = jagrank("rank", model, tmp_path / "requests", "--store", store)[1]
    assert in_order(map(json.loads, output.splitlines())) == same(expected[1])


def test_two_servers_on_one_redis_and_its_outage(model, redis_server, expected, caplog):
    with serving(model, store=redis_server.url) as one:
        report(one, PAGES[:8], [])
        redis_server.kill()
        with serving(model, store=redis_server.url, version=2) as other:
            assert scores(one) != same(expected[0])
            assert (other.rank().status_code, other.rank(user="reader-1").status_code) == (200, 503)
            assert other.post("/v1/impressions", json={"impressions": PAGES}).status_code == 503
            eventually(lambda: sum("until the feed can be read" in text for text in warnings(caplog)) == 2)
            redis_server.start()
            report(other, PAGES[4:])
            assert scores(other) == same(expected[1])
            eventually(lambda: scores(one) == same(expected[1]))


@pytest.mark.parametrize(("removal", "returns"), [("erase", 0), ("delete", 0), ("merge", 0), ("erase", 1)])
def test_an_outage_never_brings_back_removed_events(model, redis_server, removal, returns):
    with serving(model, store=redis_server.url) as server:
        events = [
            {"user": user, "item": ITEMS[0], "id": "1", "action": "clicked"} for user in ("gone", "kept")
        ]
        again = events[0] | {"id": "2"}
        server.post("/v1/events", json={"events": events}).raise_for_status()
        scores(server, ["gone", "kept"])
        if removal == "merge":
            server.post("/v1/users/merge", json={"from": "gone", "into": "other"}).raise_for_status()
        else:
            server.delete("/v1/users/gone/events" + "?id=1" * (removal == "delete")).raise_for_status()
        if returns:
            server.post("/v1/events", json={"events": [again]}).raise_for_status()
            scores(server, ["gone"])
        redis_server.kill()
        used = [server.rank(user=user).json()["history"]["used"] for user in ("gone", "kept")]
        assert used == [returns, 1]


def test_a_swap_back_reads_only_what_came_since(model, location, expected, monkeypatch):
    monkeypatch.setattr(versions, "_ROWS_WORTH_A_SAVE", 1)
    with serving(model, store=location, version=2) as server:
        report(server)
        token, store = server.service.versions.live.model.stages.counters.token, server.service._store.store
        assert store.saved_counts(token) is None
        load(server, 1).raise_for_status()
        assert eventually(lambda: store.saved_counts(token))[0] == store.feed(0, 1).newest
        load(server, 2).raise_for_status()
        assert scores(server) == same(expected[1])


def test_a_swap_that_gives_way_to_an_overload_still_counts_everything(model, location, expected, monkeypatch):
    monkeypatch.setattr("jagrank.service.engine.follower._FACTS_PER_READ", 3)
    with serving(model, store=location, version=1) as server:
        report(server)
        asked = []
        server.service.versions.is_overloaded = lambda: asked.append(True) or True
        load(server, 2).raise_for_status()
        assert scores(server) == same(expected[1])
        assert len(asked) >= (len(PAGES) + len(CLICKS)) / 3


def test_a_write_during_a_swap_is_in_the_new_versions_first_ranking(model, location, expected, monkeypatch):
    monkeypatch.setattr(upkeep, "_POLL_SECONDS", 1_000)
    with serving(model, store=location, version=1) as server, ThreadPoolExecutor(1) as pool:
        store, pinning, release = server.service._store.store, threading.Event(), threading.Event()
        monkeypatch.setattr(store, "change_settings", lambda _: (pinning.set(), release.wait()))
        swap = pool.submit(load, server, 2)
        try:
            eventually(pinning.is_set)
            report(server)
        finally:
            release.set()
        assert (swap.result().status_code, scores(server)) == (200, same(expected[1]))


def test_a_start_reads_only_what_follows_a_sound_checkpoint(
    model, location, store, expected, monkeypatch, caplog
):
    monkeypatch.setattr(upkeep, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(upkeep, "_BYTES_PER_ROW", 1 << 60)
    with serving(model, store=location) as server:
        report(server, PAGES[:6], [])
        token = server.service.versions.live.model.stages.counters.token
        position, data = eventually(lambda: store.saved_counts(token))
        report(server)
    newest, read, count = store.feed(0, 1).newest, [], Follower._count
    monkeypatch.setattr(Follower, "_count", lambda self, facts: (read.extend(facts), count(self, facts)))
    flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
    for saved in (position, data), (position, flipped), (position, data[:99]), (newest + 1, data):
        store.save_counts(token, *saved)
        read.clear(), caplog.clear()
        with serving(model, store=location) as server:
            assert scores(server) == same(expected[1])
        sound = saved == (position, data)
        assert (len(read), len(warnings(caplog))) == ((newest - position, 0) if sound else (newest, 1))


def test_a_start_reads_no_more_of_a_store_that_holds_more_of_the_past(
    model, location, store, expected, monkeypatch
):
    def add_the_past(name):
        store.add_impressions(
            [Impression(f"{name}{n}", "old", ITEMS[:1], {}, 1e9 + n, None) for n in range(8 * SPAN)]
        )

    with serving(model, store=location) as server:
        add_the_past("a")
        report(server, PAGES[:6], [])
        add_the_past("b")
        report(server)
    read, count = [], Follower._count
    monkeypatch.setattr(Follower, "_count", lambda self, facts: (read.extend(facts), count(self, facts)))
    with serving(model, store=location) as server:
        assert scores(server) == same(expected[1])
    assert len(read) < 4 * SPAN


def test_importing_the_training_log_changes_no_score(jagrank, news, model, location, expected):  # noqa: F811
    assert jagrank("import", news / "impressions.csv", "--store", location, *COLUMNS)[1].startswith("Stored")
    with serving(model, store=location) as server:
        assert scores(server) == same(expected[0])
        report(server)
        assert scores(server) == same(expected[1])


def test_an_erased_user_is_a_new_one_for_good(model, location, store):
    def check():
        assert scores(server, ["newcomer"]) == same(scores(server, ["nobody"]))
        assert server.rank(user="reader-1").json()["history"] == {"used": 0, "unknown": 0, "truncated": 0}
        return scores(server)

    with serving(model, store=location) as server:
        report(server)
        assert scores(server, ["newcomer"]) != same(scores(server, ["nobody"]))
        for user in "reader-1", "newcomer":
            assert server.delete(f"/v1/users/{user}/events").json()["erased"] > 0
        after, token = check(), server.service.versions.live.model.stages.counters.token
        eventually(lambda: store.saved_counts(token))
    with serving(model, store=location) as server:
        assert check() == same(after)
        load(server, 1).raise_for_status()
        check()
    store.save_counts(token, 0, b"")  # so that this start is from the snapshot and the anonymous feed
    with serving(model, store=location, version=2) as server:
        assert check() == same(after)


def test_an_erasure_outlives_the_feed(model, store, caplog):
    def history(ranker):
        request = RANK.parse({"user": "reader-1"})
        return ranker.resolve(request).history.used

    with Ranker.load(model) as behind, Ranker.load(model) as new:
        follower = Follower(behind.following, store)
        store.add_impressions([Impression("s", "reader-1", ITEMS, {}, LATER, 2)])
        store.append([("reader-1", Event(ITEMS[0], None, LATER, None, "s"))])
        follower.catch_up()
        assert history(behind) > 0
        store.erase("reader-1")
        store.expire(time.time())
        for one in follower, follower, Follower(new.following, store):
            one.catch_up()
            assert one.position == 3
        assert (history(behind), history(new), len(warnings(caplog))) == (0, 0, 1)


def test_a_replaced_store_starts_the_counters_again(model, redis_server, expected):
    import redis

    with serving(model, store=redis_server.url) as server, redis.Redis.from_url(redis_server.url) as client:
        report(server)
        client.flushall()
        eventually(lambda: scores(server) == same(expected[0]))
        report(server)
        assert scores(server) == same(expected[1])


def test_a_feed_of_events_alone_expires(model, location, store):
    set_retention(store, 1e-4)
    with serving(model, store=location) as server:
        server.post("/v1/events", json={"events": CLICKS[-1:]}).raise_for_status()
        eventually(lambda: store.feed(0, 1) == ([], 0, 1))
