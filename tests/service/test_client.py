import asyncio
import inspect
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from jagrank.models import Ranking
from jagrank.service import ApiError, AsyncClient, Client
from jagrank.service import client as module
from jagrank.service.commands.shop import ITEMS
from jagrank.service.wire import fast_reader
from tests.servers import free_port, serving

IDS = [item for item, *_ in ITEMS]
KEY, DROP = "secret", None
EVENT = {"user": "ada", "item": "1"}


@pytest.fixture(scope="module")
def server(shop, tmp_path_factory):
    folder = shutil.copytree(shop / "model", tmp_path_factory.mktemp("client") / "model")
    with serving(folder, api_key=KEY) as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Either client, behind the blocking one's methods."""

    @contextmanager
    def awaited(url, **settings):
        with asyncio.Runner() as runner:
            client = runner.run(AsyncClient(url, **settings).__aenter__())

            class Blocking:
                def __getattr__(self, name):
                    return lambda *args, **named: runner.run(getattr(client, name)(*args, **named))

            yield Blocking()
            runner.run(client.__aexit__())

    return Client if request.param == "sync" else awaited


@pytest.fixture
def client(connect, server):
    with connect(server.url, api_key=KEY) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def note(seconds):
        taken.append(seconds)

    monkeypatch.setattr(module, "time", SimpleNamespace(sleep=taken.append, time=time.time))
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=note))
    return taken


@contextmanager
def scripted(*statuses, retry_after="2"):
    """The URL of a server that gives these statuses in turn, and then succeeds."""
    left = list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (status := left.pop(0) if left else 200) is not DROP:
                self.send_response_only(status)
                self.send_header("Retry-After", retry_after)
                self.end_headers()
                self.wfile.write(b'{"stored": 1}' if status == 200 else b"<html>")

        do_DELETE = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()


def test_ranks_as_the_ranker_does(client, ranker):
    history = [IDS[0], {"item": IDS[1], "action": "cart", "timestamp": np.int64(1_740_000_000)}, "nowhere"]
    candidates = np.array([*IDS[20:30], "new"])
    options = {"exclude": IDS[20:22], "weights": {"purchase": 2}, "timestamp": datetime.now(UTC)}
    remote, local = client.rank(history, candidates, **options), ranker.rank(history, candidates, **options)
    assert isinstance(remote, Ranking)
    assert (remote.model_version, remote.history) == (local.model_version, local.history)
    for got, wanted in zip(remote.items, local.items, strict=True):
        assert (got.item, got.name) == (wanted.item, wanted.name)
        assert got.score == pytest.approx(wanted.score, abs=1e-4)
        assert got.actions == pytest.approx(wanted.actions, abs=1e-4)
    assert len(client.rank(top_k=3).items) == 3


@pytest.mark.parametrize("user", ["a/b", ".", "..", "../x/events", "/", "50%2F ?#é", 7])
def test_stores_reads_and_erases_any_user(client, user):
    event = {"item": IDS[0], "timestamp": round(time.time(), 6), "id": "first"}  # after any earlier erasure
    assert [client.add_events([event | {"user": user}]) for _ in range(2)] == [1, 0]
    assert client.events(user) == [event]
    assert client.rank(user=user).history.used == 1
    assert (client.erase(user), client.events(user)) == (1, [])


def test_swaps_models(client):
    assert client.load_model(1) == client.models() == {"versions": [1, 2], "model_version": 1, "pinned": 1}
    assert client.load_model("latest")["model_version"] == 2


def test_errors_carry_the_servers_words(connect, client, server):
    with pytest.raises(ApiError, match=r"top_k: must be .* \(HTTP 422\)") as caught:
        client.rank(top_k=0)
    assert caught.value.status == 422 and caught.value.request_id
    with connect(server.url) as keyless, pytest.raises(ApiError, match="401"):
        keyless.models()


@pytest.mark.parametrize("date", [False, True])
def test_waits_as_long_as_it_is_asked_to(connect, pauses, date):
    asked = formatdate(time.time() + 3600, usegmt=True) if date else "3600"
    with scripted(429, 429, retry_after=asked) as url, connect(url, timeout=7200) as client:
        assert client.add_events([EVENT]) == 1
    assert len(pauses) == 2 and all((3000 if date else 3600) <= pause < 3601 for pause in pauses)


@pytest.mark.parametrize(("retry_after", "retries"), [("2", 3), ("soon", 3), ("3600", 0)])
def test_gives_up(connect, pauses, retry_after, retries):
    failure = pytest.raises(ApiError, match="Too Many Requests")
    with scripted(*[429] * 4, retry_after=retry_after) as url, connect(url) as client, failure:
        client.rank()
    assert len(pauses) == retries


@pytest.mark.parametrize("status", [503, DROP])
def test_repeats_only_what_is_safe_to_do_twice(connect, pauses, status):
    with scripted(*[status] * 4) as url, connect(url) as client:
        for method, argument in (client.add_events, [EVENT]), (client.erase, "ada"), (client.load_model, 1):
            with pytest.raises(httpx.TransportError if status is DROP else ApiError):
                method(argument)
        assert not pauses
        assert client.add_events([EVENT | {"id": "click-1"}]) == len(pauses) == 1


def test_does_not_repeat_a_request_that_ran_out_of_time(connect, pauses):
    with scripted(504) as url, connect(url) as client, pytest.raises(ApiError, match="504"):
        client.rank()
    assert not pauses


def test_retries_a_refused_connection(connect, pauses):
    with connect(f"http://127.0.0.1:{free_port()}", retries=2) as client, pytest.raises(httpx.ConnectError):
        client.erase("ada")
    assert len(pauses) == 2


def test_a_ranking_sends_no_nulls_and_takes_the_fast_reader(client, monkeypatch):
    sent, read = [], fast_reader.split_off_lists
    monkeypatch.setattr(fast_reader, "split_off_lists", lambda body: sent.append(body) or read(body))
    client.rank(IDS[:3], top_k=None)
    assert b"null" not in sent[0] and len(read(sent[0]).history.items) == 3


def test_help_shows_the_arguments():
    with Client() as client:
        assert list(inspect.signature(client.rank).parameters)[:2] == ["history", "candidates"]
        assert "catalogue" in client.rank.__doc__


def test_imports_no_server_and_no_torch():
    code = "import sys; from jagrank.service import Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "httpx" in modules and not {"torch", "numba", "fastapi"} & set(modules)
