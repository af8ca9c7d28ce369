"""More requests and connections than the server has room for."""

import asyncio
import socket
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
import uvloop

from jagrank.service.engine.admission import Admission
from jagrank.service.http.accepting import accept_forever, listen
from jagrank.service.http.strangers import Strangers
from tests.servers import eventually, serving
from tests.sockets import KEY, PROBE, connect, rank, read, send


@pytest.fixture
def full(shop, monkeypatch):
    """One request computes and one waits, until `release`. `long_way` lists what has passed the gate."""
    release, long_way, refusal = threading.Event(), [], Strangers.refusal
    with serving(shop / "model", max_queue=1, api_key="secret") as server, ExitStack() as stack:
        scorer, busy = server.service.versions.live.scorer, threading.Event()
        compute = scorer.compute
        monkeypatch.setattr(scorer, "compute", lambda batch: (busy.set(), release.wait(), compute(batch))[-1])
        stack.callback(release.set)
        for arrived in busy.is_set, lambda: len(server.service.scheduler):
            send(stack.enter_context(connect(server)), rank(b'{"timeout_ms": 600000}'))
            eventually(arrived)
        monkeypatch.setattr(Strangers, "refusal", lambda *given: long_way.append(given) or refusal(*given))
        server.release, server.long_way = release.set, long_way
        yield server


def test_an_early_refusal_is_the_gate_s_own_and_leaves_the_connection_usable(full):
    with connect(full) as stream:
        send(stream, rank(headers=KEY + b"X-Request-ID: mine\r\n"))
        status, headers, body = read(stream)
        assert (status, headers["X-Request-ID"], headers["Retry-After"], full.long_way) == (
            429,
            "mine",
            "1",
            [],
        )
        send(stream, rank().replace(b"/rank", b"/rank?the-long-way"))
        expected = read(stream)
        assert (status, sorted(headers), body) == (expected[0], sorted(expected[1]), expected[2])
        assert len(full.long_way) == 1
        assert full.metric('jagrank_requests_total{route="/v1/rank",status="429"}') == 2
        full.release()
        eventually(lambda: full.service.admission.room)
        send(stream, rank())
        assert read(stream)[0] == 200


@pytest.mark.parametrize("held_back", [0, 1, len(PROBE), len(rank()) + len(PROBE)])
def test_a_refused_body_is_never_read_as_a_request(full, held_back):
    request = rank(rank() + PROBE) + b"GET /health/ready HTTP/1.1\r\n\r\n"
    cut = len(rank(rank() + PROBE)) - held_back
    with connect(full) as stream:
        send(stream, request[:cut])
        assert read(stream)[0] == 429
        send(stream, request[cut:])
        assert read(stream)[::2] == (200, {"ready": True})
    assert len(full.long_way) == 1


def test_a_full_server_still_checks_the_key_and_keeps_replies_in_order(full):
    with connect(full) as stream:
        send(stream, rank(headers=b""))
        assert read(stream)[0] == 401
        send(stream, PROBE + rank() + PROBE)
        assert [read(stream)[0] for _ in range(3)] == [200, 429, 200]
        send(stream, rank(headers=KEY + b"Connection: close\r\n"))
        assert (read(stream)[0], stream.read()) == (429, b"")


def test_a_burst_passes_a_few_in_each_turn_and_counts_as_queued_meanwhile():
    async def main():
        admission, passed, sizes = Admission(100, lambda: 0), [], Counter()

        async def request(number):
            await admission.enter()
            passed.append(number)

        assert [admission.expect() for _ in range(101)] == [True] * 100 + [False]
        tasks = [asyncio.create_task(request(number)) for number in range(100)]
        await asyncio.sleep(0)
        assert sum(admission.expect() for _ in range(100)) == len(passed) == 16
        tasks.pop(50).cancel()
        while not all(task.done() for task in tasks):
            before = len(passed)
            await asyncio.sleep(0)
            sizes[len(passed) - before] += 1
        assert passed == [*range(50), *range(51, 100)] and max(sizes) == 16

    asyncio.run(main())


def test_waiting_connections_are_accepted_together():
    async def main():
        opened, turns = [], 0
        with listen("127.0.0.1", 0) as listener, ExitStack() as stack:
            for _ in range(100):
                stack.enter_context(socket.create_connection(listener.getsockname()))
            accepting = asyncio.create_task(
                accept_forever(listener, lambda: opened.append(1) or Closing(), 50, None)
            )
            while len(opened) < 100:
                turns += 1
                await asyncio.sleep(0)
            await asyncio.sleep(0.01)
            accepting.cancel()
            await asyncio.wait([accepting])
        return turns

    class Closing(asyncio.Protocol):
        def connection_made(self, transport):
            transport.close()

    assert uvloop.run(main()) < 10
