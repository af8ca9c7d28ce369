import asyncio
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from jagrank.service.engine import versions
from jagrank.service.http import gate
from jagrank.service.http.app import create_app
from tests.models.test_ranker import IDS, random_bodies
from tests.servers import eventually, serving


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop / "model", max_queue=8, max_batch_tokens=300, cache_rows=100) as client:
        yield client


@contextmanager
def held(server):
    """The device stays busy, so that whatever is sent meanwhile has to queue."""
    scorer, busy, release = server.service.versions.live.scorer, threading.Event(), threading.Event()
    compute = scorer.compute
    scorer.compute = lambda prepared: (busy.set(), release.wait(), compute(prepared))[-1]
    with ThreadPoolExecutor(16) as pool:
        try:
            pool.submit(server.rank, history=IDS[:1], timeout_ms=600_000)
            busy.wait()
            yield pool
        finally:
            release.set()
            del scorer.compute


def raw_request(server, body, announced=None):
    connection = socket.create_connection((server.base_url.host, server.base_url.port))
    head = f"POST /v1/rank HTTP/1.1\r\nHost: x\r\nContent-Length: {announced or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_replies_are_those_of_the_ranker_in_process(server, ranker):
    bodies = [*random_bodies(30), {"history": IDS * 12, "candidates": IDS}]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda body: server.rank(**body).json(), bodies))
    for body, reply in zip(bodies, replies, strict=True):
        expected = ranker.rank(**body).to_dict()
        found = {item["item"]: item for item in reply.pop("items")}
        for item in expected.pop("items"):
            assert found.pop(item["item"]) == {
                key: pytest.approx(value, abs=1e-4) for key, value in item.items()
            }
        assert (reply, found) == (expected, {})


def test_under_a_path_prefix_the_route_answers_alike(server):
    async def ask():
        transport = httpx.ASGITransport(create_app(server.service), root_path="/ranker")
        async with httpx.AsyncClient(transport=transport, base_url=server.url) as client:
            return await client.post("/ranker/v1/rank", json={"history": IDS[:3]})

    assert asyncio.run(ask()).json() == server.rank(history=IDS[:3]).json()


def test_queued_requests_share_a_batch_and_one_too_many_gets_429(server):
    names = (
        "batch_requests_count",
        "padding_avoided_tokens_total",
        'requests_total{route="/v1/rank",status="200"}',
    )
    server.rank()
    before = [server.metric(f"jagrank_{name}") for name in names]
    with held(server) as pool:
        waiting = [pool.submit(server.rank, history=IDS[:n], candidates=IDS[:2]) for n in range(1, 9)]
        eventually(lambda: server.metric("jagrank_queue_requests") == 8)
        refused = server.post("/v1/rank", content=b"not even parsed")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert server.get("/health/ready").status_code == 200
    assert [reply.result().json()["history"]["used"] for reply in waiting] == list(range(1, 9))
    assert [server.metric(f"jagrank_{name}") - was for name, was in zip(names, before, strict=True)] == [
        2,
        28,
        9,
    ]
    for sample in "qps", 'memory_bytes{kind="resident"}', "embedding_cache_hits_total", "request_seconds_sum":
        assert server.metric(f"jagrank_{sample}") > 0


def test_a_request_that_times_out_or_whose_client_leaves_gives_up_its_place(server):
    with held(server):
        late = server.rank(candidates=[], timeout_ms=30)
        assert (late.status_code, late.json()["error"][:10]) == (504, "timeout_ms")
        assert len(server.service.scheduler) == 0
        with raw_request(server, b'{"candidates": [], "timeout_ms": 600000}'):
            eventually(lambda: len(server.service.scheduler) == 1)
        eventually(lambda: len(server.service.scheduler) == 0)
    assert server.rank().status_code == 200


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"", 422, "body: not valid JSON"),
        (b'{"history": ["\xff"]}', 422, "body: not valid JSON"),
        (b'{"history": ["\\ud800"]}', 422, "body: not valid JSON"),
        (b'{"top_k": NaN}', 422, "body: not valid JSON"),
        (b"[" * 40_000, 422, "body: not valid JSON"),
        (b"[" * 100_000, 422, "body: a list may hold at most"),
        (b'{"history": [%s]}' % (b"9" * 5_000), 422, ""),
        (b'{"history": [{"item": 1, "action": %s}], "top_k": 1e999}' % (b"9" * 400), 422, "top_k"),
        (json.dumps({"candidates": [1] * 10_001}).encode(), 422, "candidates: may hold at most"),
        (b" " * (4 * 2**20 + 1), 413, "body: it may have at most"),
        (iter([b" " * 2**20] * 5), 413, "body: it may have at most"),
    ],
    ids=range(11),
)
def test_bad_input_gets_its_status_and_a_message(server, content, status, words):
    reply = server.post("/v1/rank", content=content)
    assert (reply.status_code, reply.json()["error"][: len(words)]) == (status, words)


def test_unfinished_uploads_count_against_admission_until_their_client_leaves(server, monkeypatch):
    monkeypatch.setattr(gate, "MAX_HELD_BYTES", 1_000)
    with raw_request(server, b" " * 999, announced=2_000) as upload:
        eventually(lambda: server.gate._held_bytes == 999)
        assert server.rank().status_code == 429
        assert server.get("/health/live").status_code == 200
        upload.close()
        eventually(lambda: server.rank().status_code == 200)
    for size, status in (2_000, 429), (900, 200):
        packed = gzip.compress(b"{}".ljust(size))
        assert (
            server.post("/v1/rank", content=packed, headers={"Content-Encoding": "gzip"}).status_code
            == status
        )


def test_every_reply_has_an_id_and_timings_and_no_label_comes_from_a_request(server):
    reply = server.post("/v1/rank", json={}, headers={"X-Request-ID": "mine-1"})
    stages = [part.split(";")[0] for part in reply.headers["Server-Timing"].split(", ")]
    assert (reply.headers["X-Request-ID"], stages) == ("mine-1", ["parse", "queue", "compute", "reply"])
    missing = server.get("/zebra", headers={"X-Request-ID": "two words"})
    assert (missing.status_code, list(missing.json())) == (404, ["error"])
    assert " " not in missing.headers["X-Request-ID"]
    assert "zebra" not in server.get("/metrics").text


def test_a_lasting_device_fault_fails_the_probes_until_it_ends(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server.service.versions.live.scorer, "compute", lambda _: 1 / 0)
        replies = server.rank(history=IDS[:1]), server.get("/health/ready"), server.get("/health/live")
        assert [reply.status_code for reply in replies] == [503, 503, 503]
    eventually(lambda: server.get("/health/ready").status_code == 200)
    assert server.rank(history=IDS[:1]).status_code == 200


def test_the_server_is_live_but_not_ready_while_it_warms_up(shop, monkeypatch):
    warm = threading.Event()
    monkeypatch.setattr(versions, "check_kernels", lambda _: warm.wait())
    with serving(shop / "model", wait=False) as server:
        replies = server.get("/health/live"), server.get("/health/ready"), server.rank()
        warm.set()
        assert [reply.status_code for reply in replies] == [200, 503, 503]
        eventually(lambda: server.get("/health/ready").status_code == 200)
