"""Clients that are slow, silent, keyless or not quite speaking HTTP."""

import json
import random
import re
import socket
import subprocess
import sys
import time
import tracemalloc
from contextlib import ExitStack, suppress

import h11
import pytest

from jagrank.service.http import gate, guard, roster
from jagrank.service.http import server as running
from tests.models.test_ranker import IDS
from tests.servers import eventually, serving
from tests.sockets import KEY, PROBE, connect, is_closed, rank, read, send

CHUNKED = b"POST /v1/rank HTTP/1.1\r\n%sTransfer-Encoding: chunked\r\n\r\n" % KEY
LARGE = b"GET /v1/users/large/events HTTP/1.1\r\n%s\r\n" % KEY


@pytest.fixture(scope="module")
def shared(shop, tmp_path_factory):
    store = str(tmp_path_factory.mktemp("connections") / "store.db")
    with serving(shop / "model", api_key="secret", store=store) as server:
        server.headers.update({"Authorization": "Bearer secret", "Connection": "close"})
        for _ in range(3):  # a reply of 7 MB, which is more than the system takes
            event = {"user": "large", "item": "i" * 256, "action": "\1" * 100}
            server.post("/v1/events", json={"events": [event] * 3_000}).raise_for_status()
        yield server


@pytest.fixture
def server(shared, monkeypatch):
    """No limit on time is reached, unless the test lowers it."""
    monkeypatch.setattr(running, "SWEEP_SECONDS", 0)
    monkeypatch.setattr(shared.roster, "idle_seconds", 600)
    for limit in "HEAD_SECONDS", "REPLY_SECONDS":
        monkeypatch.setattr(guard, limit, 600)
    eventually(lambda: not shared.roster)
    return shared


@pytest.fixture
def streams():
    with ExitStack() as stack:
        yield lambda *given: stack.enter_context(connect(*given))


def dropped(server, reason):
    return server.metric(f'jagrank_dropped_connections_total{{reason="{reason}"}}')


@pytest.mark.parametrize(
    ("limit", "sent", "replies"),
    [
        ("HEAD_SECONDS", b"", 0),
        ("HEAD_SECONDS", PROBE[:-3], 0),
        ("HEAD_SECONDS", PROBE + PROBE[:-3], 1),
        ("HEAD_SECONDS", rank(b"a body that never ends", b"")[:-1], 1),
        ("idle_seconds", rank(), 1),
        ("idle_seconds", PROBE + b"\r\n", 1),
    ],
    ids=["silent", "half a head", "half a second head", "half a refused body", "idle", "blank lines"],
)
def test_a_client_that_stops_is_dropped(server, streams, monkeypatch, limit, sent, replies):
    before = dropped(server, "idle")
    with monkeypatch.context() as patch:
        patch.setattr(server.roster if limit == "idle_seconds" else guard, limit, 0.4)
        send(stream := streams(server), sent)
        for _ in range(replies):
            read(stream)
        assert is_closed(stream)
    assert dropped(server, "idle") == before + 1


def test_dripping_headers_buys_no_time(server, streams, monkeypatch):
    monkeypatch.setattr(guard, "HEAD_SECONDS", 0.3)
    send(stream := streams(server), b"GET / HTTP/1.1\r\nName: ")
    with pytest.raises(ConnectionError):
        for _ in range(1_000):
            send(stream, b"x")
            time.sleep(0.02)


def test_a_slow_body_gets_408_and_a_slow_answer_is_awaited(server, streams, monkeypatch):
    monkeypatch.setattr(server.roster, "idle_seconds", 0.4)
    monkeypatch.setattr(guard, "HEAD_SECONDS", 0.4)
    monkeypatch.setattr(gate, "_UPLOAD_SECONDS", 0.8)
    send(stream := streams(server), rank()[:-1])
    status, headers, _ = read(stream)
    assert (status, headers["Connection"]) == (408, "close")


def test_strangers_displace_only_each_other_and_probes_get_in(server, streams, monkeypatch):
    monkeypatch.setattr(server.roster, "capacity", 8)
    callers = []
    for _ in range(7):
        callers.append(streams(server))
        send(callers[-1], rank())
        assert read(callers[-1])[0] == 200
    assert is_closed(callers.pop(0))  # callers have three quarters of the places
    strangers = [streams(server) for _ in range(50)]
    assert all(map(is_closed, strangers[:-2])) and len(server.roster) == 8
    for stream, request in [(streams(server), PROBE), *((caller, rank()) for caller in callers)]:
        send(stream, request)
        assert read(stream)[0] == 200


def test_the_cap_follows_the_limit_on_descriptors_after_raising_it():
    code = """
import resource
from jagrank.service.http.accepting import connections_allowed
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 600))
print(connections_allowed(), *resource.getrlimit(resource.RLIMIT_NOFILE))"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"300", b"600", b"600"]


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /health/live HTTP/1.1\r\nName: " + b"x" * 32_000, 200),
        (b"GET /health/live HTTP/1.1\r\nName: " + b"x" * 33_000, 431),
        (b"GET /health/live HTTP/1.1" + b"\r\nName: x" * 100, 200),
        (b"GET /health/live HTTP/1.1" + b"\r\nName: x" * 101, 431),
        (b"GET /health/live?" + b"x" * 33_000 + b" HTTP/1.1", 431),
        (CHUNKED + b"2\r\n{}\r\n0\r\nTrailer: " + b"x" * 33_000, 431),
    ],
    ids=range(6),
)
def test_the_limits_on_headers(server, streams, head, status):
    send(stream := streams(server), head + b"\r\n\r\n")
    found, headers, body = read(stream)
    assert found == status and "X-Request-ID" in headers
    assert status == 200 or (body["error"].startswith("headers: ") and is_closed(stream))


@pytest.mark.parametrize(
    "start", [b"GET /", b"GET / HTTP/1.1\r\nName: ", CHUNKED + b"2;extension="], ids=range(3)
)
def test_an_endless_line_is_refused_without_being_kept(server, streams, start):
    stream, megabyte = streams(server), b"x" * 2**20
    tracemalloc.start()
    try:
        for part in start, *[megabyte] * 20:
            send(stream, part)
        assert read(stream)[0] == 431
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_refused_client_cannot_send_for_ever(server, streams, monkeypatch):
    monkeypatch.setattr(roster, "MAX_IGNORED_BYTES", 1_000)
    stream, before = streams(server), dropped(server, "flooding")
    with pytest.raises(ConnectionError):
        for _ in range(200):
            send(stream, b"x" * 2**20)
    assert dropped(server, "flooding") == before + 1


@pytest.mark.parametrize(("start", "status"), [(b"GET /health/live", 200), (b"POST /v1/rank", 401)])
def test_a_body_with_no_key_takes_nothing_from_the_budget(server, streams, monkeypatch, start, status):
    monkeypatch.setattr(gate, "MAX_HELD_BYTES", 1_000)
    head = b"%s HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: 4000000\r\n\r\n" % start
    send(stream := streams(server), head + b" " * 999)
    assert read(stream)[0] == status
    assert server.rank(history=IDS[:5]).status_code == 200
    send(stream, b" " * 40_000)
    assert is_closed(stream)


def test_callers_with_no_key_share_a_rate_but_for_probes(server, streams, monkeypatch):
    monkeypatch.setattr(gate, "MAX_KEYLESS_RATE", 1)
    send(stream := streams(server), b"GET /openapi.json HTTP/1.1\r\n\r\n" * 30 + PROBE * 3)
    statuses = [read(stream)[0] for _ in range(33)]
    assert set(statuses[:30]) == {200, 429} and statuses[30:] == [200] * 3
    assert {server.get("/metrics").status_code for _ in range(3)} == {200}


def test_a_reply_waits_for_a_slow_reader_and_so_does_the_next_request(server, streams):
    send(stream := streams(server), LARGE + PROBE)
    eventually(lambda: server.roster._unsent)
    assert len(read(stream)[2]["events"]) == 9_000 and read(stream)[0] == 200
    assert server.roster._unsent_bytes == 0


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(guard, "REPLY_SECONDS", 0.2), (roster, "MAX_UNSENT_BYTES", 1_000)]
)
def test_a_reply_that_is_never_read_is_dropped(server, streams, monkeypatch, module, limit, value):
    before = dropped(server, "unread")
    monkeypatch.setattr(module, limit, value)
    send(stream := streams(server, 4_096), LARGE * 3)
    eventually(lambda: dropped(server, "unread") == before + 1)
    assert server.roster._unsent_bytes == 0
    with pytest.raises(ConnectionResetError):
        stream.read()


def test_shutdown_finishes_an_upload_and_waits_for_no_idler_or_non_reader(shop, streams, monkeypatch):
    monkeypatch.setattr(guard, "REPLY_SECONDS", 0.5)
    with serving(shop / "model") as server:
        silent, uploading, not_reading = streams(server), streams(server), streams(server, 4_096)
        send(uploading, rank()[:-1])
        send(not_reading, rank(json.dumps({"candidates": [f"{n:0200}" for n in range(10_000)]}).encode()) * 3)
        eventually(lambda: server.roster._unsent)
        server.running.should_exit = True
        assert is_closed(silent)
        send(uploading, b"}")
        status, headers, _ = read(uploading)
        assert (status, headers["Connection"]) == (200, "close")
        eventually(lambda: not server.roster)


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 hello",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"CONNECT / HTTP/1.1\r\n\r\n",
        rank(headers=KEY + b"Content-Length: 1\r\n"),
        rank(headers=KEY + b"Transfer-Encoding: chunked\r\n"),
        CHUNKED + b"zz\r\n",
    ],
)
def test_what_is_not_http_gets_400_and_ends_the_connection(server, streams, sent):
    send(stream := streams(server), sent + PROBE)
    status, _, body = read(stream)
    assert (status, list(body)) == (400, ["error"]) and is_closed(stream)


def test_continue_is_asked_for_only_when_the_body_is_wanted(server, streams):
    expect = b"Expect: 100-continue\r\n"
    send(stream := streams(server), rank(headers=KEY + expect)[:-2])
    assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    send(stream, b"{}")
    assert read(stream)[0] == 200
    send(stream, rank(headers=expect)[:-2])
    assert read(stream)[0] == 401 and is_closed(stream)


@pytest.mark.parametrize("connection", [b"keep-alive", b"close"])
def test_a_reply_with_no_body_is_not_held_back(server, streams, connection):
    send(stream := streams(server), b"HEAD /openapi.json HTTP/1.1\r\nConnection: %s\r\n\r\n" % connection)
    assert stream.readline() == b"HTTP/1.1 200 OK\r\n"


def test_a_trailer_is_no_header_and_an_old_client_is_answered(server, streams):
    send(stream := streams(server), CHUNKED + b"2\r\n{}\r\n0\r\nContent-Encoding: gzip\r\n\r\n")
    send(stream, PROBE.replace(b"1.1", b"1.0") + PROBE)
    assert [read(stream)[0], read(stream)[0], is_closed(stream)] == [200, 200, True]


def test_too_long_a_pipeline_is_cut_short_with_notice(server, streams):
    send(stream := streams(server), PROBE * 200)
    closing = [read(stream)[1]["Connection"] for _ in range(guard.MAX_PIPELINED)]
    assert closing == [None] * (guard.MAX_PIPELINED - 1) + ["close"] and is_closed(stream)


def test_a_client_that_has_only_finished_sending_gets_its_reply(server):
    body = json.dumps({"events": [{"user": "half", "item": "a"}]}).encode()
    for request in rank(body).replace(b"/v1/rank", b"/v1/events"), rank():
        with socket.create_connection(("127.0.0.1", server.base_url.port)) as client:
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            with client.makefile("rb") as stream:
                assert read(stream)[0] == 200 and is_closed(stream)


def random_request(choose, number):
    """Its bytes, and the status that it should get."""
    body = json.dumps({"history": IDS[: choose.randrange(4)]}).ljust(choose.choice([0, 9_000])).encode()
    keyed, kind = choose.random() < 0.8, choose.choice(["plain", "chunked", "upgrade", "head"])
    headers = KEY * keyed + b"X-Request-ID: %d\r\n" % number
    if kind == "head":
        return b"HEAD / HTTP/1.1\r\n%s\r\n" % headers, 200
    headers += b"Connection: Upgrade\r\nUpgrade: h2c\r\n" * (kind == "upgrade")
    cut = choose.randrange(1, len(body))
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:cut], body[cut:], b""))
    request = CHUNKED.replace(KEY, headers) + chunks if kind == "chunked" else rank(body, headers)
    return request, 200 if keyed else 401


def test_however_requests_are_cut_another_parser_finds_their_replies_in_order(server, streams, monkeypatch):
    monkeypatch.setattr(gate, "MAX_KEYLESS_RATE", 10_000)
    choose = random.Random(0)
    for _ in range(40):
        requests, stream = [random_request(choose, number) for number in range(5)], streams(server)
        data, client = b"".join(request for request, _ in requests), h11.Connection(h11.CLIENT)
        cuts = sorted(choose.sample(range(len(data)), 6))
        for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
            send(stream, data[start:stop])
            time.sleep(0.001)
        for number, (request, status) in enumerate(requests):
            client.send(h11.Request(method=request[:4], target="/", headers=[("Host", "x")]))
            client.send(h11.EndOfMessage())
            while not isinstance(event := client.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    client.receive_data(stream.read1())
                elif isinstance(event, h11.Response):
                    found = event.status_code, dict(event.headers)[b"x-request-id"]
            assert found == (status, b"%d" % number)
            client.start_next_cycle()


def test_damaged_requests_cause_no_error_and_leave_nothing_behind(server, monkeypatch, caplog):
    monkeypatch.setattr(guard, "HEAD_SECONDS", 0.02)
    monkeypatch.setattr(running, "_GLANCE_SECONDS", 0.005)
    monkeypatch.setattr(gate, "_UPLOAD_SECONDS", 0.02)
    choose, statuses = random.Random(0), set()
    for _ in range(300):
        data = b"".join(random_request(choose, 0)[0] for _ in range(2)) + PROBE.replace(b"1.1", b"1.0")
        at = choose.randrange(min(len(data), 300))
        piece = choose.choice([b"", b"\r\n", b"\0", b"\xff", b"%", b" ", b"9", b":", b"*"])
        with connect(server) as stream, suppress(ConnectionError):
            send(stream, data[:at] + piece + data[at + choose.choice([0, 1, 9]) :])
            statuses.update(re.findall(rb"HTTP/1.1 (\d+)", stream.read()))
    assert {b"200", b"400", b"401", b"422"} <= statuses and max(statuses) < b"500"
    eventually(lambda: not server.roster and not server.gate._held_bytes)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
