"""Impressions, labels, the feed and checkpoints: one suite for both stores."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
import redis

from jagrank.models.errors import StoreError
from jagrank.models.feed import ANONYMOUS, Erased, Labelled, Shown, user_key
from jagrank.models.stores import checkpoints, open_store, rewrites
from jagrank.models.stores.retention import expire_some, set_retention
from jagrank.models.stores.store import (
    IMPRESSIONS_PER_PAGE,
    MAX_EVENTS,
    REMOVALS_PER_CALL,
    SPAN,
    Event,
    Impression,
    Label,
)
from tests.stores import contents

T = 1_700_000_000.123456
U, V = user_key("u"), user_key("v")
PHONE = {"device": "phone"}


@pytest.fixture
def clock(monkeypatch):
    """The stores' wall clock."""
    clock = SimpleNamespace(now=T + 100, monotonic=time.monotonic, sleep=time.sleep)
    clock.time = lambda: clock.now
    for module in "sqlite.feed", "sqlite.checkpoints", "redis.store":
        monkeypatch.setattr(f"jagrank.models.stores.{module}.time", clock)
    return clock


def slate(id="s", user="u", items=("a", "b"), timestamp=T, context=PHONE, version=3):
    return Impression(id, user, list(items), context, timestamp, version)


def label(item="a", action="click", impression="s", user="u", id=None):
    return user, Event(item, action, T + 9, id, impression)


def facts(store):
    return store.feed(0, 100_000).facts


def holds_bytes(location, data):
    return (repr(data)[2:-1] if location.startswith("redis") else data.hex().upper()) in contents(location)


def test_a_user_key_never_changes():
    assert user_key("ada") == 0xAD86D21908B0293


def test_the_stores_load_no_numerical_code():
    check = (
        "import sys, jagrank.models.stores.redis.store, jagrank.service.transfer.import_impressions;"
        "assert not {'torch', 'numba', 'duckdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_looking_at_an_empty_store_creates_nothing(store, tmp_path):
    assert store.feed(7, 10) == ([], 7, 0)
    assert (store.erasures(), store.saved_counts("a"), store.newest_impression()) == ({}, None, None)
    assert (store.settings(), store.served(), expire_some(store)) == ({}, set(), False)
    assert not (tmp_path / "store.db").exists()


def test_a_missing_folder_is_not_taken_for_a_replaced_store(tmp_path):
    with closing(open_store(None, tmp_path / "gone")) as store, pytest.raises(StoreError):
        store.feed(7, 10)


def test_an_impression_is_stored_once_for_its_user(store):
    assert store.add_impressions([slate(), slate(items="z"), slate(user="v", version=None)]) == 2
    assert store.add_impressions([slate()]) == 0
    assert list(store.impressions()) == [(slate(), []), (slate(user="v", version=None), [])]
    assert facts(store) == [Shown(U, T, ["a", "b"], PHONE), Shown(V, T, ["a", "b"], PHONE)]
    assert (store.history("u"), store.newest_impression()) == ([], T)


@pytest.mark.parametrize("early", [False, True])
def test_a_label_is_set_once_and_counts_if_its_item_was_shown(store, early):
    events = [label(), label(action=None), label("not shown"), label(user="v")]
    if not early:
        store.add_impressions([slate()])
    assert store.append([*events, label(id="a repeat all the same")], counted=True) == 4
    store.add_impressions([slate()])
    assert store.append(events) == 0
    assert store.history("u") == [event for _, event in events[:3]]
    assert list(store.impressions()) == [(slate(), [Label("a", "click"), Label("a", None)])]
    expected = [Labelled(U, T, "a", action, PHONE) for action in ("click", None)]
    assert sorted(facts(store)[1:], key=repr) == expected


def test_an_event_that_repeats_an_id_sets_no_label(store):
    store.add_impressions([slate()])
    assert store.append([label(id="1"), label("b", id="1")]) == 1
    assert store.append([label("b", id="2")]) == 1


def test_a_label_outlives_its_event(store):
    store.append([label(), *(("u", Event("x", None, T + 10)) for _ in range(MAX_EVENTS))])
    store.add_impressions([slate()])
    assert store.append([label()]) == 0
    assert [event.item for event in store.history("u")] == ["x"] * MAX_EVENTS
    assert (list(store.impressions()), len(facts(store))) == ([(slate(), [Label("a", "click")])], 2)


def test_a_plain_event_is_fed_only_if_counted_and_never_from_the_future(store, clock):
    store.append([("u", Event("uncounted", None, T, "1"))])
    events = (
        Event("repeat", None, T, "1"),
        Event("a", "buy", T),
        Event("b", None, 4e9),
        Event("c", None, None),
    )
    assert store.append([("u", event) for event in events], counted=True) == 3
    assert facts(store) == [
        Labelled(U, T, "a", "buy", None),
        Labelled(U, clock.now, "b", None, None),
        Labelled(U, clock.now, "c", None, None),
    ]


def test_odd_text_is_kept_as_it_is(store):
    texts = ["1", "1:1", "11", "a b", "a\nb", "a\0b", "é😀\u2028", '"],\\', "%d", "null", "*"]
    slates = [slate(id, user, [id], context={id: user}) for user in texts for id in texts]
    labels = [label(one.id, one.user, one.id, one.user) for one in slates]
    assert (store.append(labels[::2]), store.add_impressions(slates)) == (61, 121)
    assert store.append(labels) == 60
    assert list(store.impressions()) == [(one, [Label(one.id, one.user)]) for one in slates]
    assert sorted(fact for fact in facts(store) if isinstance(fact, Labelled)) == sorted(
        Labelled(user_key(one.user), T, one.id, one.user, one.context) for one in slates
    )
    assert [store.erase(user) for user in texts] == [len(texts)] * len(texts)
    assert not list(store.impressions())


def test_any_order_of_calls_with_any_retries_gives_the_same_facts(store):
    for seed in range(12):
        rng, after = random.Random(seed), store.feed(0, 0).newest
        users = [f"{seed}-{n}" for n in range(3)]
        slates = [
            slate(id, user, rng.sample("abcde", 3), T + rng.random(), {"tab": rng.choice("xy")})
            for user in users
            for id in "123"
        ]
        labels = [
            label(rng.choice("abcde"), rng.choice(["like", None]), rng.choice("1234"), rng.choice(users))
            for _ in range(40)
        ]
        plain = [(rng.choice(users), Event("p", None, T + n, str(n))) for n in range(5)]
        calls = [slates[n::4] for n in range(4)] + [(labels + plain)[n::9] for n in range(9)]
        calls += rng.choices(calls, k=8)
        rng.shuffle(calls)

        def send(call):
            if isinstance(call[0], Impression):
                return store.add_impressions(call)
            return store.append(call, counted=True)

        with ThreadPoolExecutor(1 + seed % 3) as pool:
            assert sum(pool.map(send, calls)) == len(slates) + len(set(labels)) + len(plain)
        expected = [Labelled(user_key(user), event.timestamp, "p", None, None) for user, event in plain]
        for id, user, items, context, moment, *_ in slates:
            expected.append(Shown(user_key(user), moment, items, context))
            for labeller, event in set(labels):
                if (labeller, event.impression) == (user, id) and event.item in items:
                    expected.append(Labelled(user_key(user), moment, event.item, event.action, context))
        assert sorted(store.feed(after, 1_000).facts, key=repr) == sorted(expected, key=repr)


def test_one_large_call_with_repeats_stores_each_record_once_and_in_order(store):
    slates = [slate(str(n), user) for n in range(300) for user in "uv"]
    labels = [label(impression=one.id, user=one.user, id=f"click-{one.id}") for one in slates]
    assert store.append(labels[:100] * 2) == 100
    assert store.add_impressions(slates + slates[::-1]) == len(slates)
    assert store.append(labels * 2) == len(labels) - 100
    assert [event.id for event in store.history("v")] == [f"click-{n}" for n in range(300)]
    kinds = [Shown, Labelled] * 100 + [Shown] * 500 + [Labelled] * 500
    assert list(map(type, facts(store))) == kinds
    assert [store.feed(after, 70).facts for after in (0, 33)] == [facts(store)[:70], facts(store)[33:103]]


def test_a_follower_misses_nothing_while_two_servers_write(store, location, tmp_path):
    def write(user):
        with closing(open_store(location, tmp_path)) as other:
            for n in range(20):
                other.add_impressions([slate(f"{n}-{k}", user) for k in range(3)])

    position, seen = 0, []
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, user) for user in "uv"]
        while position < 120 and not any(writer.done() and writer.exception() for writer in writers):
            page = store.feed(position, 7)
            assert page.position == position + len(page.facts) <= page.newest
            position, seen = page.position, seen + page.facts
    assert (seen, store.feed(120, 7)) == (facts(store), ([], 120, 120))


def test_impressions_are_read_in_order_even_if_one_goes_meanwhile(store):
    slates = [slate(str(n), f"user {n}", timestamp=T - n % 2) for n in range(3 * IMPRESSIONS_PER_PAGE)]
    store.add_impressions(slates)
    reader = store.impressions()
    read = [next(reader)[0] for _ in range(IMPRESSIONS_PER_PAGE)]
    store.erase(read[-1].user)
    assert read + [one for one, _ in reader] == slates[1::2] + slates[::2]


def test_impressions_expire_with_their_labels_by_arrival_whatever_their_dates(store, location, clock):
    store.add_impressions([slate("first-to-come")])
    store.append([label(impression="first-to-come")])
    clock.now += 10
    store.add_impressions([ancient := slate("ancient", timestamp=0.0)])
    assert [store.count_arrived_before(clock.now + lead) for lead in (-10, 0, 1)] == [0, 1, 2]
    assert (store.expire(clock.now), store.expire(clock.now)) == (True, False)
    assert (list(store.impressions()), facts(store)) == ([(ancient, [])], [Shown(U, 0, ["a", "b"], PHONE)])
    assert (contents(location).count("first-to-come"), len(store.history("u"))) == (1, 1)


def test_what_may_have_expired_before_is_stored_again_but_not_counted_again(store, clock):
    store.add_impressions([slate()])
    store.expire(clock.now + 1)
    assert store.add_impressions([slate(), newer := slate("newer", timestamp=T + 1)]) == 2
    store.append([label()])
    assert list(store.impressions()) == [(slate(), [Label("a", "click")]), (newer, [])]
    assert facts(store) == [Shown(U, T + 1, ["a", "b"], PHONE)]


def test_a_label_whose_impression_never_comes_expires_too(store, clock):
    store.append([label(impression="too late")])
    clock.now += 10
    store.append([label()])
    store.expire(clock.now)
    store.add_impressions([slate(), slate("too late")])
    assert [labels for _, labels in store.impressions()] == [[Label("a", "click")], []]
    store.expire(clock.now + 1)
    assert store.feed(0, 9) == ([], 0, 3)
    store.erase("u")
    assert store.feed(0, 9) == ([Erased(U, clock.now)], 4, 4)


def test_a_call_removes_only_so_much(store, clock):
    store.add_impressions([slate(str(n)) for n in range(REMOVALS_PER_CALL + 5)])
    for left in 5, 0:
        assert store.expire(clock.now + 1)
        assert len(list(store.impressions())) == len(facts(store)) == left


def test_the_spans_that_hold_recent_facts_are_known(store):
    recent = {3, SPAN - 1, 2 * SPAN}  # positions
    for start in range(1, 3 * SPAN + 2, 700):
        store.add_impressions([slate(str(n), timestamp=T + (n in recent)) for n in range(start, start + 700)])
    assert [store.spans_since(T + lead) for lead in (0, 1, 2)] == [[0, 1, 2, 3], [0, 2], []]


def test_an_erased_user_leaves_only_anonymous_facts(store, location, clock):
    key = user_key("secret-user")
    store.add_impressions([slate("secret-1", "secret-user"), slate(user="v")])
    store.append([label(impression=id, user="secret-user") for id in ("secret-1", "secret-2")])
    before = facts(store)
    assert store.erase("secret-user") == 2
    assert facts(store) == [
        before[0]._replace(user=ANONYMOUS),
        before[1],
        before[2]._replace(user=ANONYMOUS),
        Erased(key, clock.now),
    ]
    assert "secret" not in contents(location)
    assert [one for one, _ in store.impressions()] == [slate(user="v")]

    clock.now += 5
    assert store.erase("u") == 0
    assert [list(store.erasures(clock.now + ago)) for ago in (-5, 0, 1)] == [[key, U], [U], []]
    store.erase("secret-user")
    assert facts(store)[3:] == [Erased(key, clock.now - 5), Erased(U, clock.now), Erased(key, clock.now)]
    store.expire(clock.now + 1)
    assert store.erasures() == {key: clock.now, U: clock.now}


def test_nothing_that_is_dated_before_an_erasure_is_stored_after_it(store, clock):
    store.erase("u")
    later = clock.now + 1
    events = [(user, Event("a", None, moment)) for user in "uv" for moment in (None, clock.now, later)]
    assert (store.append(events), store.append([label()], counted=True)) == (4, 0)
    assert store.add_impressions([slate(), slate(user="v"), slate("new", timestamp=later)]) == 2
    assert store.history("u") == [Event("a", None, later)]
    assert [(one.user, one.id) for one, _ in store.impressions()] == [("v", "s"), ("u", "new")]


def test_a_call_that_fails_midway_stores_nothing(store):
    with pytest.raises(TypeError):
        store.add_impressions([slate(), slate("bad", items=[object()])])
    assert (facts(store), store.add_impressions([slate()])) == ([], 1)


def test_everything_survives_a_kill_of_redis(redis_server, tmp_path):
    with closing(open_store(redis_server.url, tmp_path)) as store:
        store.add_impressions([slate(), slate(user="v")])
        store.append([label(), label(impression="later")])
        store.erase("v")
        store.save_counts("a", 4, b"counts")
        before = facts(store)
        redis_server.kill()
        for call in lambda: facts(store), lambda: store.save_counts("a", 5, b"lost"):
            with pytest.raises(StoreError):
                call()
        redis_server.start()
        assert (facts(store), list(store.erasures()), store.saved_counts("a")) == (
            before,
            [V],
            (4, b"counts"),
        )
        assert (store.append([label()]), store.add_impressions([slate(), slate("later")])) == (0, 1)
        assert store.feed(4, 9) == ([before[0], before[2]], 6, 6)


def test_a_full_redis_still_erases_and_expires(redis_server, tmp_path):
    with closing(open_store(redis_server.url, tmp_path)) as store:
        store.add_impressions([slate(), slate(user="v")])
        with redis.Redis.from_url(redis_server.url) as client:
            client.config_set("maxmemory", 1)
        with pytest.raises(StoreError):
            store.add_impressions([slate("more")])
        store.erase("u")
        set_retention(store, 1e-9)
        assert expire_some(store)
        assert (list(store.impressions()), list(store.erasures())) == ([], [U])


class TestCheckpoints:
    @pytest.fixture(autouse=True)
    def small_chunks(self, monkeypatch):
        monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 8)

    def test_the_newest_three_names_are_kept(self, store, location):
        for position, (name, data) in enumerate(
            [("a", b"replaced"), ("b", b"too old!"), ("c", b""), ("a", bytes(range(230, 256))), ("d", b"d")]
        ):
            store.save_counts(name, position, data)
        saved = [store.saved_counts(name) for name in "abcd"]
        assert saved == [(3, bytes(range(230, 256))), None, (2, b""), (4, b"d")]
        assert not holds_bytes(location, b"replaced") and not holds_bytes(location, b"too old!")

    def test_a_save_drops_those_that_predate_an_erasure(self, store):
        store.save_counts("before", 99, b"1")
        store.erase("u")
        assert store.saved_counts("before")
        store.save_counts("behind", 0, b"2")
        assert (store.saved_counts("before"), store.saved_counts("behind")) == (None, (0, b"2"))
        store.save_counts("after", 1, b"3")
        store.save_counts("last", 1, b"4")
        assert (store.saved_counts("behind"), store.saved_counts("after")) == (None, (1, b"3"))

    def test_the_rewrite_after_an_erasure_drops_them_too(self, store, location, monkeypatch):
        monkeypatch.setattr(rewrites, "_LONGEST_WAIT_SECONDS", 0)
        store.save_counts("before", 0, b"secret")
        store.erase("u")
        store.finish_erasures()
        assert store.saved_counts("before") is None and not holds_bytes(location, b"secret")

    def test_a_half_written_one_is_never_returned_and_goes(self, store, location, clock):
        store.save_counts("a", 1, b"whole")
        store._checkpoints._write("crashed", 0, memoryview(b"half"))
        store.save_counts("b", 1, b"other")
        assert store.saved_counts("a") == (1, b"whole")
        assert holds_bytes(location, b"half")  # its writer may only be slow
        if location.startswith("redis"):
            with redis.Redis.from_url(location) as client:
                assert [key for key in client.scan_iter() if client.ttl(key) > 0] == [
                    b"jagrank:draft:crashed"
                ]
                client.expire("jagrank:draft:crashed", 0)
        clock.now += checkpoints.DRAFT_SECONDS + 1
        store.save_counts("b", 2, b"other")
        assert not holds_bytes(location, b"half")
        store._checkpoints._write("crashed", 1, memoryview(b"the rest"))
        assert not store._checkpoints._publish("a", "crashed", 2, 2)
        assert store.saved_counts("a") == (1, b"whole")

    def test_two_servers_save_and_read_at_once(self, store, location, tmp_path):
        def work(byte):
            with closing(open_store(location, tmp_path)) as other:
                for _ in range(5):
                    other.save_counts("a", byte, bytes([byte]) * 40)
                    position, data = other.saved_counts("a")
                    assert data == bytes([position]) * 40

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, (1, 2)))

    def test_a_reader_that_is_overtaken_starts_again(self, store, monkeypatch):
        store.save_counts("a", 1, b"1" * 20)
        read = store._checkpoints._read

        def overtaken(token, number):
            if number:
                monkeypatch.setattr(store._checkpoints, "_read", read)
                store.save_counts("a", 2, b"2" * 20)
            return read(token, number)

        monkeypatch.setattr(store._checkpoints, "_read", overtaken)
        assert store.saved_counts("a") == (2, b"2" * 20)
