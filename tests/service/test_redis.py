# ruff: noqa: F811
"""What is particular to Redis: its settings, its files, and failing over."""

import logging
import select
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

import pytest
import redis

from jagrank.models.stores import open_store, rewrites
from jagrank.models.stores.store import Event, Impression
from jagrank.service.engine import threaded_store
from tests.servers import RedisServer, eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_stores import post, stored


def forbid(url, *commands):
    with redis.Redis.from_url(url) as client:
        client.execute_command("ACL", "SETUSER", "default", *(f"-{command}" for command in commands))


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ("", "appendonly yes"),
        ("--appendonly yes --maxmemory-policy allkeys-lru", "maxmemory-policy noeviction"),
    ],
)
def test_a_redis_that_can_lose_writes_is_refused_unless_allowed(jagrank, model, tmp_path, settings, remedy):
    (log := tmp_path / "log.csv").write_text("user,item\nu,a\n")
    with RedisServer(tmp_path, settings) as lossy:
        forbid(lossy.url, "config")
        store, backup = ("--store", lossy.url), tmp_path / "backup"
        assert remedy in jagrank("serve", model, *store)[0]
        assert remedy in jagrank("import", log, *store)[0]
        assert not jagrank("import", log, *store, "--allow-lossy-store")[0]
        assert not jagrank("backup", *store, "--out", backup)[0]  # the way to move off it
        assert remedy in jagrank("restore", backup, *store)[0]
        with serving(model, store=lossy.url, allow_lossy_store=True) as server:
            assert post(server, {"item": "b"}).status_code == 200


def test_a_redis_that_turns_lossy_takes_no_write_until_it_is_mended(model, redis_server, monkeypatch):
    monkeypatch.setattr(threaded_store, "_CHORE_SECONDS", 0.01)
    with serving(model, store=redis_server.url) as server, redis.Redis.from_url(redis_server.url) as client:
        client.config_set("maxmemory-policy", "allkeys-lfu")
        eventually(lambda: "allkeys-lfu" in post(server, {"item": "a"}).text)
        client.config_set("maxmemory-policy", "volatile-lru")  # which evicts no key of ours that matters
        assert post(server, {"item": "a"}).status_code == 200


@contextmanager
def endpoint(target):
    """One address, as a managed Redis has. New connections go to `target["port"]`, and open ones stay put."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", target["port"])) as far, suppress(OSError):
                ends = {self.request: far, far: self.request}
                while data := (ready := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                    ends[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"redis://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_writes_go_on_after_a_failover(model, redis_server, tmp_path):
    (folder := tmp_path / "replica").mkdir()
    target = {"port": redis_server.port}
    with (
        RedisServer(folder) as second,
        endpoint(target) as url,
        serving(model, store=url) as server,
        redis.Redis.from_url(redis_server.url) as old,
        redis.Redis.from_url(second.url) as new,
    ):
        old.config_set("repl-diskless-sync-delay", 0)
        new.replicaof("127.0.0.1", redis_server.port)
        post(server, {"item": "before"}).raise_for_status()
        eventually(lambda: new.info()["master_link_status"] == "up" and new.exists("jagrank:events:u"))
        new.replicaof("NO", "ONE")
        target["port"] = second.port
        old.replicaof("127.0.0.1", second.port)
        assert post(server, {"item": "after"}).status_code == 200
        assert server.post("/v1/models/load", json={"version": 1}).status_code == 200
        assert [event["item"] for event in stored(server)] == ["before", "after"]
        with closing(open_store(second.url, tmp_path)) as store:
            eventually(store.served, seconds=20)


@pytest.fixture
def erasing(redis_server, tmp_path, monkeypatch, caplog):
    """A store that has just erased the user "secret-user", whom a snapshot holds too."""
    caplog.set_level(logging.INFO, "jagrank")
    with closing(open_store(redis_server.url, tmp_path)) as store:
        for user in "secret-user", "other-user":
            store.add_impressions([Impression("s", user, ["a"], {}, 1.0, 1)])
            store.append([(user, Event("a", None, 1.0, "id", "s"))])
        with redis.Redis.from_url(redis_server.url) as client:
            client.config_set("rdbcompression", "no")
            client.save()
        store.erase("secret-user")
        yield store


def files_holding(folder, text):
    with suppress(FileNotFoundError):  # Redis replaces them meanwhile
        return {file.suffix for file in folder.rglob("*") if file.is_file() and text in file.read_bytes()}
    return None


def test_an_erased_id_leaves_the_files_when_that_is_due(erasing, tmp_path, monkeypatch, caplog):
    erasing.finish_erasures()
    assert files_holding(tmp_path, b"secret-user") == {".aof", ".rdb"}
    monkeypatch.setattr(rewrites, "_LONGEST_WAIT_SECONDS", 0)
    eventually(lambda: erasing.finish_erasures() or "Erased users are gone" in caplog.text)
    eventually(lambda: files_holding(tmp_path, b"secret-user") == set(), seconds=20)
    assert files_holding(tmp_path, b"other-user")


def test_a_redis_that_forbids_the_rewrite_gets_one_warning(erasing, redis_server, monkeypatch, caplog):
    monkeypatch.setattr(rewrites, "_LONGEST_WAIT_SECONDS", 0)
    forbid(redis_server.url, "bgsave", "bgrewriteaof")
    for _ in range(3):
        erasing.finish_erasures()
    assert caplog.text.count("Allow BGREWRITEAOF") == 1 and "are gone" not in caplog.text
