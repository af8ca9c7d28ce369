"""A write is whole or nothing, and writers of one SQLite file take turns."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jagrank.models import StoreError
from jagrank.models.disk import is_locked
from jagrank.models.requests.items import ItemChange, edits_of
from jagrank.models.stores import open_store, rewrites
from jagrank.models.stores.sqlite import file as sqlite_file
from jagrank.models.stores.sqlite import turns
from jagrank.models.stores.store import Event, Impression
from jagrank.service.engine.group_commit import GroupCommit
from tests.models.test_ranker import IDS
from tests.servers import eventually, serving
from tests.service.test_stores import post, stored
from tests.stores import contents


@pytest.mark.parametrize("full_table", ["items", "events"])
def test_events_and_what_they_teach_a_new_item_are_stored_together_or_not_at_all(model, full_table):
    path, events = str(model / "store.db"), ({"item": IDS[0]}, {"item": "new"})
    with serving(model) as server, closing(sqlite3.connect(path)) as database:
        server.post("/v1/items", json={"items": [{"item": "new", "name": "New"}]}).raise_for_status()
        database.execute(
            f"CREATE TRIGGER full BEFORE INSERT ON {full_table} BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
        before = contents(path)
        assert (post(server, *events).status_code, contents(path)) == (503, before)
        database.execute("DROP TRIGGER full")
        assert post(server, *events).json()["stored"] == 2
        assert IDS[0] in database.execute("SELECT learned FROM items").fetchone()[0]


def test_events_are_stored_once_if_another_server_changes_their_item_meanwhile(redis_server, tmp_path):
    def learn(item):
        if not tries:
            other.edit_items(edits_of([ItemChange("new", "Renamed")]))
        tries.append(item)
        return item._replace(learned="[1,{}]")

    tries = []
    with (
        closing(open_store(redis_server.url, tmp_path)) as store,
        closing(open_store(redis_server.url, tmp_path)) as other,
    ):
        assert store.append([("u", Event("new", None, 1.0))], edits=[("new", learn)]) == 1
        assert (len(tries), len(store.history("u"))) == (2, 1)
        assert store.items(0, 9).stored == {"new": ('{"name":"Renamed"}', "[1,{}]")}


def test_a_write_that_was_stored_is_acknowledged_though_the_next_read_fails(news, location, monkeypatch):
    def fail(*_):
        raise StoreError("no room")

    with serving(news / "model", store=location) as server:
        monkeypatch.setattr(server.service._store.store, "feed", fail)
        assert (post(server, {"item": "a"}).status_code, len(stored(server))) == (200, 1)


def test_busy_writers_wait_their_turn(tmp_path, monkeypatch):
    def write(user):
        with closing(open_store(None, tmp_path)) as store:
            start.wait()
            return sum(store.append([(user, Event("a", None, n))] * 200, counted=True) for n in range(15))

    monkeypatch.setattr(
        sqlite_file, "PATIENCE_SECONDS", 0.001
    )  # so that SQLite's own lock fails any who meet
    with closing(open_store(None, tmp_path)) as store:
        store.append([])
        start = threading.Barrier(6)
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(write, "abcdef")) == [3_000] * 6


def test_no_write_or_checkpoint_runs_outside_a_turn(tmp_path, monkeypatch):
    def connect(*arguments, **settings):
        database = real_connect(*arguments, **settings)
        database.set_trace_callback(note)
        return database

    def note(statement):
        writes = "INSERT", "DELETE", "UPDATE", "COMMIT", "VACUUM", "PRAGMA wal_checkpoint"
        if statement.lstrip().startswith(writes):
            in_turn.append(is_locked(tmp_path / ".store.db.writing"))

    real_connect, in_turn = sqlite3.connect, []
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(rewrites, "_LONGEST_WAIT_SECONDS", 0)
    with closing(open_store(None, tmp_path)) as store:
        store.append([("u", Event("a", None, 1.0))], edits=edits_of([ItemChange("a", "A")]))
        store.add_impressions([Impression("s", "u", ["a"], {}, 1.0, 1)])
        store.save_counts("a", 1, b"counts")
        store.change_settings({"a": "b"})
        store.expire(time.time())
        store.erase("u")
        store.finish_erasures()
    assert len(in_turn) > 20 and all(in_turn)


def test_a_writer_that_has_stopped_costs_the_others_a_bounded_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "WAIT_SECONDS", 0.05)
    with closing(open_store(None, tmp_path)) as store, closing(turns.Turns(store.path)) as stopped:
        store.append([("u", Event("a", None, 1.0))])
        with stopped.take():
            assert len(store.history("u")) == 1
            with pytest.raises(StoreError, match="another process has been writing"):
                store.append([("u", Event("b", None, 2.0))])
        assert store.append([("u", Event("b", None, 2.0))]) == 1


@pytest.mark.parametrize("site", ["shop", "news"])
def test_calls_that_share_a_transaction_each_hear_of_their_own_events(site, location, request, monkeypatch):
    def append(events, *rest):
        sizes.append(len(events))
        release.wait()
        return real_append(events, *rest)

    calls = [
        [{"item": "a", "id": "old"}, {"item": "a", "id": f"own-{n}"}, {"item": "b"}][n % 3 :]
        for n in range(6)
    ]
    calls += [[{"item": "a", "id": "twice"}]] * 2
    sizes, release = [], threading.Event()
    with (
        serving(request.getfixturevalue(site) / "model", store=location) as server,
        ThreadPoolExecutor(9) as pool,
    ):
        real_append, add, waiting = server.service._store.store.append, GroupCommit.add, []
        monkeypatch.setattr(server.service._store.store, "append", append)
        monkeypatch.setattr(GroupCommit, "add", lambda *given: waiting.append(1) or add(*given))
        pool.submit(post, server, {"item": "a", "id": "old"})
        eventually(lambda: sizes)
        replies = [pool.submit(post, server, *events) for events in calls]
        eventually(lambda: len(waiting) == 9)
        release.set()
        counts = [(reply.result().json()["stored"], reply.result().json()["repeated"]) for reply in replies]
        assert counts[:6] == [(2, 1), (2, 0), (1, 0)] * 2 and sorted(counts[6:]) == [(0, 1), (1, 0)]
        assert (sizes, len(stored(server))) == ([1, 14], 12)
