# ruff: noqa: F811
"""Both kinds of version, both stores and a backup as commit e8804a8 wrote them, with its answers.

They are never regenerated. The store has items, events, impressions, a waiting label, an erasure and a pin.
"""

import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest

from jagrank.models import Ranker
from jagrank.models.stores import open_store
from jagrank.models.stores.retention import retention_of
from jagrank.models.stores.store import Event, Impression
from tests.formats.test_released_data import lines_of, roughly
from tests.formats.test_store_format_2 import stored_format
from tests.servers import RedisServer, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.stores import pins_of

SAMPLES = Path(__file__).with_name("e8804a8")


@pytest.fixture(params=["sqlite", "redis"])
def as_written(request, tmp_path):
    """Where a copy of a sample store is."""
    if request.param == "sqlite":
        yield str(shutil.copyfile(SAMPLES / "store.db", tmp_path / "sample.db"))
    else:
        (folder := tmp_path / "redis").mkdir()
        shutil.copyfile(SAMPLES / "store.rdb", folder / "appendonly.aof")  # which may start with a dump
        with RedisServer(folder) as server:
            yield server.url


def check(jagrank, location, tmp_path):
    for name, flags in ("events.csv", ()), ("impressions.csv", ("--impressions",)):
        jagrank("export", "--store", location, "--out", tmp_path / name, *flags)
        assert (tmp_path / name).read_bytes() == (SAMPLES / name).read_bytes()
    for kind in "shop", "news":
        for version in "1", "2":  # only the pin keeps a server from the newer one
            shutil.copytree(SAMPLES / kind / "1", tmp_path / kind / version)
        with serving(tmp_path / kind, store=location) as server:
            for case in lines_of((SAMPLES / f"{kind}.jsonl").read_bytes()):
                assert server.rank(**case["request"]).json() == roughly(case["reply"])
        assert Ranker.load(tmp_path / kind, store=location).version == 1

    with closing(open_store(location, tmp_path)) as store:
        assert (retention_of(store), store.count_arrived_before(time.time() - 3_600)) == (float("inf"), 0)
        assert store.count_arrived_before(time.time()) == 9
        assert store.append([("gone", Event("a", None, 1.7e9))]) == 0
        assert store.add_impressions([Impression("p0", "reader-1", ["a"], {}, 1.7e9, 1)]) == 0
        while store.expire(time.time()):
            pass
        assert (list(store.impressions()), store.feed(0, 9).facts) == ([], [])


def test_a_store_is_upgraded_whole(jagrank, as_written, tmp_path):
    check(jagrank, as_written, tmp_path)


def test_the_backup_restores_to_either_store(jagrank, location, tmp_path):
    assert not jagrank("restore", SAMPLES / "store.backup", "--store", location)[0]
    check(jagrank, location, tmp_path)


def test_a_store_can_be_backed_up_before_it_is_upgraded(jagrank, as_written, tmp_path):
    assert not jagrank("backup", "--store", as_written, "--out", tmp_path / "backup")[0]
    assert stored_format(as_written) == 2
    jagrank("restore", tmp_path / "backup", "--store", restored := str(tmp_path / "restored.db"))
    check(jagrank, restored, tmp_path)


def test_an_old_pin_holds_for_each_folder_until_that_sets_its_own(jagrank, as_written, tmp_path):
    for kind, version in ("shop", "1"), ("shop", "2"), ("news", "1"), ("later", "2"):
        shutil.copytree(SAMPLES / ("shop" if kind == "shop" else "news") / "1", tmp_path / kind / version)
    jagrank("promote", tmp_path / "shop", 2, "--store", as_written)
    for kind, pinned in ("shop", 2), ("news", 1), ("later", None):
        with pins_of(tmp_path / kind, as_written) as pins:
            assert pins.read().version == pinned
