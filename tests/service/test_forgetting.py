# ruff: noqa: F811
"""What is dated before an erasure stays gone, whichever way it comes back."""

import gc
import shutil
import time
import uuid
from contextlib import closing

import pandas as pd
import pytest

from jagrank.models import Ranker, StoreError
from jagrank.models.feed import ANONYMOUS, Labelled, Shown, user_key
from jagrank.models.requests.rank import RANK
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event, Impression
from jagrank.service import Client, backups
from jagrank.service.engine.follower import Follower
from jagrank.service.wire.bodies import read_request
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_following import COLUMNS, ITEMS, LATER
from tests.stores import contents


@pytest.fixture
def model(news, tmp_path):
    return shutil.copytree(news / "model", tmp_path / "model")


def is_a_stranger(ranker, user):
    own, strangers = (ranker.rank(user=one, candidates=ITEMS) for one in (user, "nobody"))
    return own == strangers


def test_importing_a_log_again_brings_back_only_what_came_later(jagrank, location, store, tmp_path):
    def import_rows(*rows, flags=()):
        (log := tmp_path / "log.csv").write_text("\n".join(rows))
        return jagrank("import", log, "--store", location, *flags)[1]

    store.erase("secret")
    later = time.time() + 60
    rows = "user,item,time,click", f"secret,a,{LATER},1", f"other,a,{LATER},1", f"secret,b,{later},1"
    assert "Left out 1 events that are dated before" in import_rows(*rows)
    assert "Left out 1 impressions that are dated before" in import_rows(*rows, flags=("--label", "click"))
    assert "Left out 1 events" in import_rows("user,item", "secret,c")
    assert {event.item for event in store.history("secret")} == {"b"}
    assert [(one.user, one.items) for one, _ in store.impressions()] == [("other", ["a"]), ("secret", ["b"])]


def test_a_restore_keeps_the_erasures_that_followed_the_backup(jagrank, model, location, store, tmp_path):
    for user in "reader-1", "reader-2":
        store.add_impressions([Impression(f"of-{user}", user, ITEMS, {}, LATER, 2)])
        events = [Event(ITEMS[0], None, LATER, None, id) for id in (f"of-{user}", "awaited")]
        store.append([(user, event) for event in (*events, Event("a", None, None), Event("b", None, 4e9))])
    with Ranker.load(model) as ranker:
        follower = Follower(ranker.following, store)
        follower.catch_up()
        follower.save()
    backups.back_up(store, tmp_path / "backup")
    store.erase("reader-1")
    erasures = store.erasures()

    for _ in range(2):
        assert "1 users were erased after" in jagrank("restore", tmp_path / "backup", "--store", location)[1]
    assert "reader-1" not in contents(location) and store.erasures() == erasures
    assert (len(store.history("reader-2")), len(list(store.impressions()))) == (4, 1)
    fed = {fact.user for fact in store.feed(0, 99).facts if isinstance(fact, Shown | Labelled)}
    assert fed == {ANONYMOUS, user_key("reader-2")}
    with serving(model, store=location) as server, Client(server.url) as client:
        assert is_a_stranger(client, "reader-1") and not is_a_stranger(client, "reader-2")


def test_a_restore_keeps_what_a_user_did_after_their_erasure(store, tmp_path):
    store.erase("ada")
    with closing(open_store(str(tmp_path / "another.db"), tmp_path)) as another:
        another.append(
            [("ada", Event("before", None, 1.0)), ("ada", after := Event("after", None, time.time()))]
        )
        backups.back_up(another, tmp_path / "backup")
    backups.restore(tmp_path / "backup", store)
    assert store.history("ada") == [after]


def test_a_ranker_and_a_server_forget_a_users_counts_and_features(model, location):
    with Ranker.load(model, store=location) as earlier:
        assert earlier.counters.layout.user_features and not is_a_stranger(earlier, "reader-1")
        with serving(model, store=location) as server, Client(server.url) as client:
            client.erase("reader-1")
            assert is_a_stranger(client, "reader-1") and not is_a_stranger(client, "reader-2")
            server.service.versions.lineup.main.follower.save()
        eventually(lambda: is_a_stranger(earlier, "reader-1"), seconds=10)
    with Ranker.load(model, version=1, store=location) as later:
        assert is_a_stranger(later, "reader-1")
    with serving(model, store=location) as server, Client(server.url) as client:  # from the checkpoint
        assert is_a_stranger(client, "reader-1")


def test_a_ranker_that_cannot_read_the_erasures_ranks_for_no_user(model, tmp_path):
    with Ranker.load(model, version=2, store=tmp_path / "gone" / "store.db") as ranker:
        assert ranker.rank(candidates=ITEMS).items
        with pytest.raises(StoreError):
            ranker.rank(user="reader-1")


def test_counters_that_hold_both_sides_of_an_erasure_keep_the_later_one(model):
    def signals_after(facts, erasures):
        with Ranker.load(model) as ranker:
            ranker.counters.follow(facts)
            ranker.counters.erase(erasures)
            own = [name.startswith(("user:", "repeats:")) for name in ranker.counters.names]
            job = ranker.resolve(RANK.parse({"user": "new", "candidates": ITEMS}))
            return job.history.used, job.query.visitor.signals[:, own]

    def visits(user, numbers):
        for n in numbers:
            yield Shown(user, LATER + n, ITEMS[n % 4 :], {})
            yield Labelled(user, LATER + n, ITEMS[4 + n % 3], None, {})

    key = user_key("new")
    used, signals = signals_after(visits(key, range(5)), {key: LATER + 2})
    _, expected = signals_after([*visits(ANONYMOUS, range(3)), *visits(key, range(3, 5))], {})
    assert used == 2 and signals == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("site", "log"), [("shop", "events.csv"), ("news", "impressions.csv")])
def test_recommend_leaves_out_an_erased_user(jagrank, site, log, request, tmp_path):
    site = request.getfixturevalue(site)
    model, rows = shutil.copytree(site / "model", tmp_path / "model"), pd.read_csv(site / log)[:300]
    rows.to_csv(tmp_path / "log.csv", index=False)
    gone, *others = rows.filter(like="user").iloc[:, 0].unique()
    with closing(open_store(None, model)) as store:
        store.erase(gone)
    flags = COLUMNS if log == "impressions.csv" else ()
    assert not jagrank("recommend", model, tmp_path / "log.csv", "--out", tmp_path / "top.csv", *flags)[0]
    assert set(pd.read_csv(tmp_path / "top.csv").user_id) == set(others)


def test_reading_a_request_keeps_no_users_id():
    def is_held(value):
        return type(value) is str and value.startswith(prefix) and value != prefix

    prefix = uuid.uuid4().hex
    assert read_request(b'{"user": "%s-1", "top_k": 3}' % prefix.encode()).user == f"{prefix}-1"
    assert not any(map(is_held, gc.get_referents(*gc.get_objects())))
