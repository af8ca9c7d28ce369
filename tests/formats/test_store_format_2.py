"""A store as format 2 wrote it, and the upgrades. The samples are never regenerated."""

import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis

from jagrank.models.errors import StoreError
from jagrank.models.feed import ANONYMOUS, Erased, Labelled, Shown, user_key
from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pins
from jagrank.models.stores.sqlite import schema
from jagrank.models.stores.store import FORMAT, Event, Impression, Label
from tests.formats.test_stored_data import EVENTS
from tests.stores import contents

HERE, T, KEY, PHONE = Path(__file__).parent, 1_700_000_000.5, user_key("a/b"), {"device": "phone"}


def load(format, location):
    if location.startswith("redis"):
        with redis.Redis.from_url(location) as client:
            for command in json.loads((HERE / f"store-{format}.redis.json").read_bytes()):
                client.execute_command(*command)
    else:
        with closing(sqlite3.connect(location)) as database:
            database.executescript((HERE / f"store-{format}.sql").read_text(encoding="utf-8"))


def stored_format(location, change_to=None):
    if location.startswith("redis"):
        with redis.Redis.from_url(location) as client:
            if change_to:
                client.set("jagrank:format", change_to)
            return int(client.get("jagrank:format"))
    with closing(sqlite3.connect(location)) as database:
        if change_to:
            database.execute(f"PRAGMA user_version = {change_to}")
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_a_store_of_format_2_opens_whole_and_takes_more(location):
    load(2, location)
    began = time.time()
    first = Impression("s1", "a/b", ["é", "007"], PHONE, T, 3)
    with closing(open_store(location, HERE)) as store:
        assert store.history("a/b") == [
            Event("old", None, None),
            Event("é", "like", T + 1, "click-1", "s1"),
            Event("007", None, T + 2, None, "s2"),
            Event("plain", "buy", T + 3),
        ]
        assert list(store.impressions()) == [(first, [Label("é", "like")])]
        assert store.feed(0, 9).facts == [
            Shown(KEY, T, ["é", "007"], PHONE),
            Shown(ANONYMOUS, T, ["007"], {}),
            Labelled(KEY, T, "é", "like", PHONE),
            Labelled(KEY, T + 3, "plain", "buy", {}),
            Erased(user_key("gone"), T + 100),
        ]
        assert store.erasures() == {user_key("gone"): T + 100}
        assert Pins(store, HERE / "model-1").read().version == 1
        assert (store.spans_since(T + 100), store.count_arrived_before(began)) == ([0], 0)
        tent = '{"name":"Tent","attributes":{"price":9.5,"old":null}}', '[1,{"007":1.0}]'
        assert store.items(0, 9) == ({"é": tent}, 2, 2)
        store.save_counts("version-4", 5, b"")
        assert store.saved_counts("version-3") == (5, b"counts")

        assert store.append([("a/b", Event("é", "like", T, None, "s1"))]) == 0
        assert store.add_impressions([first, first._replace(id="s2")]) == 1
        assert store.feed(6, 9) == ([Labelled(KEY, T, "007", None, PHONE)], 7, 7)
        assert store.erase("a/b") == 4
        assert KEY not in [fact.user for fact in store.feed(0, 7).facts]


@pytest.mark.parametrize("format", [1, None])
def test_many_may_be_first_to_open_a_store(location, format):
    if format:
        load(format, location)
    start = threading.Barrier(6)

    def work(number):
        with closing(open_store(location, HERE)) as store:
            start.wait()
            return store.add_impressions([Impression(str(number), "a/b", ["é"], {}, T, None)])

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(work, range(6))) == 6
    with closing(open_store(location, HERE)) as store:
        assert store.history("a/b") == (EVENTS if format else [])
        assert store.feed(0, 9) == ([Shown(KEY, T, ["é"], {})] * 6, 6, 6)
    assert stored_format(location) == FORMAT


def test_an_upgrade_that_fails_changes_nothing(tmp_path, monkeypatch):
    load(1, path := str(tmp_path / "store.db"))
    before = contents(path)
    with closing(open_store(path, HERE)) as store:
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(schema, "_STEPS", (*schema._STEPS, "a step that fails"))
            store.settings()
        assert (contents(path), stored_format(path)) == (before, 1)
        assert store.history("a/b") == EVENTS


def test_a_newer_format_is_refused_untouched(location):
    load(2, location)
    stored_format(location, change_to=FORMAT + 1)
    before = contents(location)
    with closing(open_store(location, HERE)) as store:
        for call in (
            lambda: store.feed(0, 1),
            lambda: store.add_impressions([]),
            lambda: store.erase("a/b"),
            lambda: store.save_counts("a", 0, b""),
        ):
            with pytest.raises(StoreError, match="upgrade jagrank"):
                call()
    assert (contents(location), stored_format(location)) == (before, FORMAT + 1)
