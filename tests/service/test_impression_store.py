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

from jagrank.models.feed import ANONYMOUS, Erased, Labelled, Shown, user_key
from jagrank.service.errors import Unavailable
from jagrank.service.stores import checkpoints, open_store
from jagrank.service.stores.store import IMPRESSIONS_PER_PAGE, MAX_EVENTS, Event, Impression
from tests.stores import contents

KEEP, T = 1_000, 1_700_000_000.123456
U, V = user_key("u"), user_key("v")
PHONE = {"device": "phone"}


@pytest.fixture
def clock(monkeypatch):
    """The stores' wall clock."""
    clock = SimpleNamespace(now=T + 100, monotonic=time.monotonic, sleep=time.sleep)
    clock.time = lambda: clock.now
    for module in "sqlite.store", "sqlite.checkpoints", "redis.store":
        monkeypatch.setattr(f"jagrank.service.stores.{module}.time", clock)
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
        "import sys, jagrank.service.stores.redis.store, jagrank.service.stores.transfer;"
        "assert not {'torch', 'numba', 'duckdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_looking_at_an_empty_store_creates_nothing(store, tmp_path):
    assert store.feed(7, 10) == ([], 7, 0)
    assert (store.erased(0), store.saved_counts("a"), store.newest_impression()) == ([], None, None)
    assert store.add_impressions([], KEEP) == 0
    assert not (tmp_path / "store.db").exists()


def test_a_missing_folder_is_not_taken_for_a_replaced_store(tmp_path):
    with closing(open_store(None, tmp_path / "gone")) as store, pytest.raises(Unavailable):
        store.feed(7, 10)


def test_an_impression_is_stored_once_for_its_user(store):
    assert store.add_impressions([slate(), slate(items="z"), slate(user="v", version=None)], KEEP) == 2
    assert store.add_impressions([slate()], KEEP) == 0
    assert list(store.impressions()) == [(slate(), []), (slate(user="v", version=None), [])]
    assert facts(store) == [Shown(U, T, ["a", "b"], PHONE), Shown(V, T, ["a", "b"], PHONE)]
    assert (store.history("u"), store.newest_impression()) == ([], T)


@pytest.mark.parametrize("early", [False, True])
def test_a_label_is_set_once_and_counts_if_its_item_was_shown(store, early):
    events = [label(), label(action=None), label("not shown"), label(user="v")]
    if not early:
        store.add_impressions([slate()], KEEP)
    assert store.append([*events, label(id="a repeat all the same")], counted=True) == 4
    store.add_impressions([slate()], KEEP)
    assert store.append(events) == 0
    assert store.history("u") == [event for _, event in events[:3]]
    assert list(store.impressions()) == [(slate(), [("a", "click"), ("a", None)])]
    expected = [Labelled(U, T, "a", action, PHONE) for action in ("click", None)]
    assert sorted(facts(store)[1:], key=repr) == expected


def test_an_event_that_repeats_an_id_sets_no_label(store):
    store.add_impressions([slate()], KEEP)
    assert store.append([label(id="1"), label("b", id="1")]) == 1
    assert store.append([label("b", id="2")]) == 1


def test_a_label_outlives_its_event(store):
    store.append([label(), *(("u", Event("x", None, T + 10)) for _ in range(MAX_EVENTS))])
    store.add_impressions([slate()], KEEP)
    assert store.append([label()]) == 0
    assert [event.item for event in store.history("u")] == ["x"] * MAX_EVENTS
    assert (list(store.impressions()), len(facts(store))) == ([(slate(), [("a", "click")])], 2)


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
        Labelled(U, T, "a", "buy", {}),
        Labelled(U, clock.now, "b", None, {}),
        Labelled(U, clock.now, "c", None, {}),
    ]


def test_odd_text_is_kept_as_it_is(store):
    texts = ["1", "1:1", "11", "a b", "a\nb", "a\0b", "é😀\u2028", '"],\\', "%d", "null", "*"]
    slates = [slate(id, user, [id], context={id: user}) for user in texts for id in texts]
    labels = [label(one.id, one.user, one.id, one.user) for one in slates]
    assert (store.append(labels[::2]), store.add_impressions(slates, KEEP)) == (61, 121)
    assert store.append(labels) == 60
    assert list(store.impressions()) == [(one, [(one.id, one.user)]) for one in slates]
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
                return store.add_impressions(call, KEEP)
            return store.append(call, counted=True)

        with ThreadPoolExecutor(1 + seed % 3) as pool:
            assert sum(pool.map(send, calls)) == len(slates) + len(set(labels)) + len(plain)
        expected = [Labelled(user_key(user), event.timestamp, "p", None, {}) for user, event in plain]
        for id, user, items, context, moment, _ in slates:
            expected.append(Shown(user_key(user), moment, items, context))
            for labeller, event in set(labels):
                if (labeller, event.impression) == (user, id) and event.item in items:
                    expected.append(Labelled(user_key(user), moment, event.item, event.action, context))
        assert sorted(store.feed(after, 1_000).facts, key=repr) == sorted(expected, key=repr)


def test_a_follower_misses_nothing_while_two_servers_write(store, location, tmp_path):
    def write(user):
        with closing(open_store(location, tmp_path)) as other:
            for n in range(20):
                other.add_impressions([slate(f"{n}-{k}", user) for k in range(3)], KEEP)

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
    store.add_impressions(slates, KEEP)
    reader = store.impressions()
    read = [next(reader)[0] for _ in range(IMPRESSIONS_PER_PAGE)]
    store.erase(read[-1].user)
    assert read + [one for one, _ in reader] == slates[1::2] + slates[::2]


def test_old_impressions_go_with_their_labels_and_their_retries_do_not_count(store, location):
    old, edge, new = slate("old-id", timestamp=0.0), slate("edge", timestamp=1.0), slate(timestamp=KEEP + 1.0)
    store.add_impressions([old, edge], KEEP)
    store.append([label(impression="old-id")])
    store.add_impressions([new], KEEP)
    assert store.add_impressions([old], KEEP) == 0
    assert [one for one, _ in store.impressions()] == [edge, new]
    assert (len(facts(store)), contents(location).count("old-id"), len(store.history("u"))) == (4, 1, 1)


def test_the_feed_and_waiting_labels_expire_by_the_wall_clock(store, clock):
    store.append([label(), label(impression="too late")])
    store.add_impressions([slate()], KEEP)
    clock.now += KEEP
    store.add_impressions([slate("second")], KEEP)
    assert len(facts(store)) == 3
    clock.now += 1
    store.add_impressions([], KEEP)
    store.add_impressions([slate("too late")], KEEP)
    assert store.feed(0, 9) == ([Shown(U, T, ["a", "b"], PHONE)] * 2, 4, 4)
    assert [labels for _, labels in store.impressions()] == [[("a", "click")], [], []]
    clock.now += KEEP + 1
    store.add_impressions([], KEEP)
    assert store.feed(0, 9) == ([], 0, 4)
    store.erase("u")
    assert store.feed(0, 9) == ([Erased(U)], 5, 5)


def test_a_call_removes_only_so_much(store, clock):
    store.add_impressions([slate(str(n)) for n in range(1_500)], KEEP)
    clock.now += 2 * KEEP
    for left in 499, 1:
        store.add_impressions([slate(timestamp=clock.now)], KEEP)
        assert len(list(store.impressions())) == len(facts(store)) == left


def test_an_erased_user_leaves_only_anonymous_facts(store, location, clock):
    key = user_key("secret-user")
    store.add_impressions([slate("secret-1", "secret-user"), slate(user="v")], KEEP)
    store.append([label(impression=id, user="secret-user") for id in ("secret-1", "secret-2")])
    before = facts(store)
    assert store.erase("secret-user") == 2
    assert facts(store) == [
        before[0]._replace(user=ANONYMOUS),
        before[1],
        before[2]._replace(user=ANONYMOUS),
        Erased(key),
    ]
    assert "secret" not in contents(location)
    assert [one for one, _ in store.impressions()] == [slate(user="v")]

    clock.now += 5
    assert store.erase("u") == 0
    assert [store.erased(clock.now + ago) for ago in (-5, 0, 1)] == [[key, U], [U], []]
    store.erase("secret-user")
    assert facts(store)[3:] == [Erased(key), Erased(U), Erased(key)]
    clock.now += 2 * KEEP
    store.add_impressions([], KEEP)
    assert sorted(store.erased(T + 105)) == sorted([key, U])


def test_a_call_that_fails_midway_stores_nothing(store):
    with pytest.raises(TypeError):
        store.add_impressions([slate(), slate("bad", items=[object()])], KEEP)
    assert (facts(store), store.add_impressions([slate()], KEEP)) == ([], 1)


def test_everything_survives_a_kill_of_redis(redis_server, tmp_path):
    with closing(open_store(redis_server.url, tmp_path)) as store:
        store.add_impressions([slate(), slate(user="v")], KEEP)
        store.append([label(), label(impression="later")])
        store.erase("v")
        store.save_counts("a", 4, b"counts")
        before = facts(store)
        redis_server.kill()
        for call in lambda: facts(store), lambda: store.save_counts("a", 5, b"lost"):
            with pytest.raises(Unavailable):
                call()
        redis_server.start()
        assert (facts(store), store.erased(0), store.saved_counts("a")) == (before, [V], (4, b"counts"))
        assert (store.append([label()]), store.add_impressions([slate(), slate("later")], KEEP)) == (0, 1)
        assert store.feed(4, 9) == ([before[0], before[2]], 6, 6)


def test_a_full_redis_still_erases(redis_server, tmp_path):
    with closing(open_store(redis_server.url, tmp_path)) as store:
        store.add_impressions([slate()], KEEP)
        with redis.Redis.from_url(redis_server.url) as client:
            client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable):
            store.add_impressions([slate("more")], KEEP)
        store.erase("u")
        assert (list(store.impressions()), store.erased(0)) == ([], [U])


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
