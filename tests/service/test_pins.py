# ruff: noqa: F811
"""A pin belongs to its folder, and holds for every way of using that folder."""

import fcntl
import os
import shutil
import stat
from contextlib import closing

import pytest
import redis

from jagrank.models import InputError, Ranker, StoreError
from jagrank.models.storage.versions import prune, versions_in
from jagrank.models.stores import open_store
from jagrank.models.stores.finding import STORES, find_location, note_store
from jagrank.models.stores.pins import Pin
from tests.models.damage import DAMAGE
from tests.servers import eventually, server_process, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_swaps import live, load
from tests.stores import pins_of


def test_a_pin_reaches_its_folders_copies_and_no_other_folder(model, news, location, tmp_path):
    copy, other = (
        shutil.copytree(one, tmp_path / name) for name, one in (("a", model), ("b", news / "model"))
    )
    with serving(model, store=location) as own, serving(copy, store=location) as twin:
        load(own, 1).raise_for_status()
        eventually(lambda: live(twin) == 1)
    with serving(other, store=location) as stranger:
        assert stranger.get("/v1/models").json() == {"versions": [1, 2], "model_version": 2, "pinned": None}
        load(stranger, 2).raise_for_status()

    shutil.rmtree(copy / "1")  # the copies drift apart
    shutil.copytree(copy / "2", copy / "3")
    with (
        pins_of(copy, location) as of_copy,
        pins_of(model, location) as own,
        pins_of(other, location) as others,
    ):
        assert (of_copy.read().version, others.read().version) == (1, 2)
        of_copy.set(Pin(3))
        assert (own.read().version, others.read().version) == (3, 2)


def test_commands_and_a_ranker_find_the_store_that_the_folder_is_served_with(jagrank, model, location):
    with server_process("serve", model, "--store", location) as server:
        assert not jagrank("promote", model, 1)[0]
        eventually(lambda: live(server) == 1)
    assert "Deleted: nothing. Kept, as they are in use: 1." in jagrank("prune", model, "--keep", 1)[1]
    assert Ranker.load(model).version == 1
    assert not jagrank("backup", model, "--out", backup := model.parent / "backup")[0]
    assert "name the store to replace" in jagrank("restore", backup, model)[0]
    assert not (model / "store.db").exists()


def test_a_server_that_could_not_note_its_store_stops_the_commands(jagrank, model, location):
    with serving(model, store=location):  # which notes nothing, as on a read-only folder
        for command in ("promote", model, 1), ("prune", model, "--keep", 1), ("retrain", model):
            assert "with another store; name that with --store" in jagrank(*command)[0]
        assert not jagrank("promote", model, 1, "--store", location)[0]
    assert (versions_in(model), Ranker.load(model).version) == ([1, 2], 1)


def test_of_several_stores_the_one_in_use_is_meant_and_prune_asks_them_all(jagrank, model, tmp_path):
    (tmp_path / "disk").mkdir()
    production, trial = str(tmp_path / "disk" / "production.db"), str(tmp_path / "trial.db")
    jagrank("promote", model, 1, "--store", production)
    note_store(trial, model)
    assert find_location(None, model) == trial
    with serving(model, store=production):
        assert find_location(None, model) == production
        with serving(model, store=trial):
            assert "name one with --store" in jagrank("promote", model, 2)[0]
    assert "in use: 1" in jagrank("prune", model, "--keep", 1)[1]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    assert f"delete its line in {model / STORES}" in jagrank("prune", model, "--keep", 1)[0]
    assert versions_in(model) == [1, 2]


def test_a_password_is_never_written_down(jagrank, model, redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.config_set("requirepass", "sesame")
    for url in redis_server.url.replace("//", "//:sesame@"), f"{redis_server.url}?password=sesame":
        assert not jagrank("promote", model, 1, "--store", url)[0]
        assert (model / STORES).read_text() == f"{redis_server.url}\n"
    assert "--store" in jagrank("promote", model, 2)[0]
    assert Ranker.load(model, store=url).version == 1


def test_whoever_cannot_read_the_pin_does_not_guess(jagrank, model, redis_server):
    jagrank("promote", model, 1, "--store", redis_server.url)
    redis_server.kill()
    assert (
        "the pinned version is unknown"
        in jagrank("serve", model, "--store", redis_server.url, "--port", 0)[0]
    )
    assert "the pinned version is unknown" in jagrank("vectors", model, "--out", model / "vectors.parquet")[0]
    with pytest.raises(StoreError, match="the pinned version is unknown"):
        Ranker.load(model)
    assert Ranker.load(model, version=2).rank().items
    shutil.rmtree(model / "2")
    with serving(model, store=redis_server.url) as server:
        assert live(server) == Ranker.load(model).version == 1


def test_a_pinned_version_that_will_not_load_is_replaced_by_no_other(jagrank, model):
    jagrank("promote", model, 1)
    DAMAGE["cut off"](model / "1")
    with pytest.raises(InputError, match="the pinned version cannot be used"), serving(model):
        pass
    with pytest.raises(InputError, match="will not load"):
        Ranker.load(model)


def test_an_older_backup_undoes_no_pin_and_a_new_store_takes_the_backups(jagrank, model, location, tmp_path):
    jagrank("promote", model, 2, "--store", location)
    jagrank("backup", "--store", location, "--out", backup := tmp_path / "backup")
    jagrank("promote", model, 1, "--store", location)
    for store, version in (location, 1), (tmp_path / "new.db", 2):
        assert not jagrank("restore", backup, "--store", store)[0]
        with pins_of(model, str(store)) as pins:
            assert pins.read().version == version


def test_prune_spares_what_a_server_on_another_machine_runs(jagrank, model, location, tmp_path):
    with serving(shutil.copytree(model, tmp_path / "copy"), store=location, version=1):
        assert "in use: 1" in jagrank("prune", model, "--keep", 1, "--store", location)[1]
    assert "Deleted: 1." in jagrank("prune", model, "--keep", 1, "--store", location)[1]


def test_prune_takes_only_locks_that_nfs_shares(model, monkeypatch):
    def flock_as_on_nfs(descriptor, kind):
        """A lock on a folder stays on its machine, and an exclusive one on a file needs a writer."""
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            assert not kind & fcntl.LOCK_EX or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR
            flock(descriptor, kind)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    with Ranker.load(model, version=1):
        assert prune(model, 1, list) == ([], [1])
    assert prune(model, 1, list) == ([1], [])


def test_an_impression_goes_to_the_version_that_serves_its_user(news, shop, tmp_path):
    def report(**fields):
        return server.post("/v1/impressions", json={"impressions": [{"id": "s", "items": ["a"]} | fields]})

    model, users = shutil.copytree(news / "model", tmp_path / "model"), [f"u{n}" for n in range(20)]
    shutil.copytree(shop / "model" / "1", model / "3")
    with serving(model, version=2) as server, closing(open_store(None, model)) as store:
        server.post("/v1/models/split", json={"shares": {"1": 0.5, "2": 0.5}}).raise_for_status()
        for user in users:
            report(user=user).raise_for_status()
        ranked_by = {user: server.rank(user=user).json()["model_version"] for user in users}
        assert {one.user: one.model_version for one, _ in store.impressions()} == ranked_by
        assert set(ranked_by.values()) == {1, 2}

        assert "there has been no version 4" in report(user="v", model_version=4).json()["error"]
        assert report(user="v", context={"tab": "home"}).status_code == 422
        assert report(user="v", context={"tab": "home"}, model_version=3).status_code == 200
        server.post("/v1/models/split", json={"shares": {"3": 0.1, "2": 0.9}}).raise_for_status()
        assert report(user="w", context={"tab": "home", "device": "phone"}).status_code == 200
