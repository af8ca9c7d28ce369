# ruff: noqa: F811
import gzip
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from jagrank.models import InputError
from jagrank.models.errors import StoreError
from jagrank.models.feed import Labelled, Shown
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event, Impression
from jagrank.service import backups
from jagrank.service.backups import redis as redis_backups
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.stores import contents


def fill(store):
    store.append(
        [("é\n:1", Event("old", None, None)), ("é\n:1", Event("b", "4.5", 5.5, "id-1"))], counted=True
    )
    store.append([("é\n:1", Event(item, None, 7.0)) for item in "zyx"])
    shown = [
        Impression(id, user, ["a", "b"], {"on": "tv"}, 9.25, 3) for id in "ts" for user in ("é\n:1", "gone")
    ]
    store.add_impressions(shown)
    store.append([("é\n:1", Event("a", None, 10.0, None, id)) for id in ("s", "awaited")])
    store.erase("gone")
    store.save_counts("token", 2, bytes(range(256)))
    store.change_settings({"pin": "pinned", "keep_seconds": "1e9"})


def seen(store):
    histories = {user: store.history(user) for user in store.users()}
    facts = store.feed(0, 10**6)
    return (
        histories,
        [*store.impressions()],
        facts,
        store.erasures(),
        store.saved_counts("token"),
        store.settings(),
        store.spans_since(0),
        store.has_plain_events(),
    )


def carry_on(store):
    """What only the store's hidden bookkeeping can get right."""
    repeats = [("é\n:1", Event("b", None, 1.0, "id-1")), ("é\n:1", Event("a", None, 1.0, None, "s"))]
    added = store.append([*repeats, ("é\n:1", Event("w", None, 7.0))])
    store.add_impressions([Impression("awaited", "é\n:1", ["a"], {}, 9.25, None)])
    before = seen(store)
    store.erase("é\n:1")
    return added, before, store.feed(0, 10**6).facts[:-1], [*store.impressions()]


@pytest.fixture(params=["sqlite", "redis"])
def elsewhere(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url + "/1"
    return str(tmp_path / "other" / "store.db")


def test_either_store_takes_back_all_of_either(jagrank, store, location, elsewhere, tmp_path):
    fill(store)
    assert jagrank("backup", "--store", location, "--out", tmp_path / "backup")[0] == 0
    code, output = jagrank("restore", tmp_path / "backup", "--store", elsewhere)
    assert (code, output) == (0, "Restored 7 events, 2 impressions and 2 labels.\n")
    with closing(open_store(elsewhere, tmp_path)) as restored:
        assert seen(restored) == seen(store)
        assert carry_on(restored) == carry_on(store)


def test_a_backup_under_load_is_one_moment_after_it_began(store, tmp_path, monkeypatch):
    def write():
        for n in count():
            store.add_impressions([Impression(f"s{n}", user := f"u{n % 50}", [f"i{n}"], {}, 1.0, 1)])
            store.append([(user, Event(f"i{n}", None, 1.0, None, f"s{n}"))])
            acknowledged.append(n)
            if done.is_set():
                return

    def after_another_write(*arguments):
        so_far = len(acknowledged)
        eventually(lambda: len(acknowledged) > so_far)
        return read_users(*arguments)

    acknowledged, done, read_users = [], threading.Event(), redis_backups._read_users
    monkeypatch.setattr(redis_backups, "_USERS_PER_CALL", 2)
    monkeypatch.setattr(redis_backups, "_read_users", after_another_write)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            before = eventually(lambda: len(acknowledged) > 60 and len(acknowledged))
            backups.back_up(store, tmp_path / "backup")
        finally:
            done.set()
        writer.result()
    with closing(open_store(str(tmp_path / "restored.db"), tmp_path)) as restored:
        rows = backups.restore(tmp_path / "backup", restored).rows
        histories, impressions, feed, *_ = seen(restored)
    items = {event.item for events in histories.values() for event in events}
    assert len(items) >= before and items == {f"i{n}" for n in range(rows["labels"])}
    assert items == {fact.item for fact in feed.facts if isinstance(fact, Labelled)}
    assert [one.items for one, _ in impressions] == [x.items for x in feed.facts if isinstance(x, Shown)]


def test_a_damaged_backup_or_a_live_server_is_refused_and_nothing_changes(
    jagrank, shop, store, location, tmp_path
):
    store.append([("ada", Event("early", None, 1.0))])
    backups.back_up(store, file := tmp_path / "backup")
    store.append([("ada", Event("late", None, 2.0))])
    store.erase("bob")
    whole, before = file.read_bytes(), contents(location)
    text = gzip.decompress(whole)
    unknown, unfinished = text.replace(b'"events"', b'"novelties"'), text.removesuffix(b"null\n")
    flipped = whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]
    for damaged in b"", whole[:30], whole[:-1], flipped, text, *map(gzip.compress, (unknown, unfinished)):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=r"cut off|newer jagrank"):
            backups.restore(file, store)
    file.write_bytes(whole)
    with serving(shop / "model", store=location):
        assert "a server" in jagrank("restore", file, "--store", location)[0]
    assert contents(location) == before
    assert backups.restore(file, store).erased == 1
    assert [event.item for event in store.history("ada")] == ["early"]


def test_the_log_of_a_killed_server_does_not_undo_a_restore(tmp_path):
    (killed := tmp_path / "killed").mkdir()
    with closing(open_store(None, tmp_path)) as store:
        store.append([("ada", Event("early", None, 1.0))])
        backups.back_up(store, tmp_path / "backup")
        store.append([("ada", Event("late", None, 2.0))])
        for file in tmp_path.glob("store.db*"):
            shutil.copy(file, killed)
    (killed / "store.db").write_bytes(b"no database at all" * 99)
    with closing(open_store(None, killed)) as store:
        backups.restore(tmp_path / "backup", store)
        assert [event.item for event in store.history("ada")] == ["early"]


def test_half_a_restore_is_not_taken_for_a_store(redis_server, tmp_path, monkeypatch):
    with closing(open_store(redis_server.url, tmp_path)) as store:
        fill(store)
        expected = seen(store)
        backups.back_up(store, tmp_path / "backup")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(redis_backups._Writer, "labels", lambda *_: 1 / 0)
            backups.restore(tmp_path / "backup", store)
    with closing(open_store(redis_server.url, tmp_path)) as store:
        with pytest.raises(StoreError, match="run again"):
            store.history("ada")
        backups.restore(tmp_path / "backup", store)
        assert seen(store) == expected


def test_a_failed_backup_leaves_the_last_one(jagrank, tmp_path):
    (last := tmp_path / "backup").write_text("the last one")
    assert "there is no store" in jagrank("backup", tmp_path, "--out", last)[0]
    assert "which this command reads" in jagrank("backup", tmp_path, "--out", tmp_path / "store.db")[0]
    assert ([*tmp_path.iterdir()], last.read_text()) == ([last], "the last one")
