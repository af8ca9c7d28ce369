"""Several workers behind one port. The tests share a server, and the last one stops it."""

import os
import re
import shutil
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from jagrank.models import InputError
from jagrank.models.storage.files import SharedCopies
from jagrank.service.workers import launch, sizing, supervisor
from jagrank.service.workers.line import new_line
from jagrank.service.workers.totals import Totals, counts_in
from tests.servers import Client, eventually, has_ended, server_process
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_following import CLICKS, PAGES, report, same, scores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")
RANKED = 'jagrank_requests_total{route="/v1/rank",status="200"}'


@contextmanager
def two_workers(folder, *flags):
    with server_process("serve", folder, *flags, env={"JAGRANK_WORKERS": "2"}) as server:
        eventually(lambda: "All 2 workers serve" in server.log())
        server.workers = psutil.Process(server.process.pid).children
        yield server


@contextmanager
def a_client_for_each(server):
    """Each keeps its connection. A worker's request ids all start the same way."""
    found = {}

    def meet_one():
        client = stack.enter_context(Client(server.url))
        if (reply := client.get("/health/ready")).is_success:
            found[reply.headers["x-request-id"].partition("-")[0]] = client
        return len(found) == 2

    with ExitStack() as stack:
        eventually(meet_one)
        yield list(found.values())


def mapped_copies(worker):
    return set(
        re.findall(r"\S+/\.jagrank-scratch-\w+/copies/\S+", Path(f"/proc/{worker.pid}/maps").read_text())
    )


def full_scrape(client):
    """On a busy machine, a worker may be too late for one."""

    def scrape():
        lines = re.findall(r"^(jagrank_\S+) (\S+)$", client.get("/metrics").text, re.MULTILINE)
        figures = {sample: float(value) for sample, value in lines}
        return figures["jagrank_workers"] == 2 and figures

    return eventually(scrape)


def version_at(client):
    return client.rank(user="reader-1").raise_for_status().json()["model_version"]


@pytest.fixture(scope="module")
def server(news, tmp_path_factory):
    folder = shutil.copytree(news / "model", tmp_path_factory.mktemp("workers") / "model")
    with two_workers(folder, "--version", 2) as server:
        server.folder = folder
        yield server


@pytest.fixture
def clients(server):
    with a_client_for_each(server) as clients:
        yield clients


def check_that_writes_reach_the_other_worker(one, other):
    for page, click in zip(PAGES[:6], CLICKS, strict=False):
        before = scores(other, [page["user"]])
        report(one, [page], [click])
        after = scores(other, [page["user"]])
        assert after == same(scores(one, [page["user"]])) and after != same(before)
        one, other = other, one
    for hidden in True, False, True, False:
        one.post("/v1/items", json={"items": [{"item": "article-7", "hidden": hidden}]}).raise_for_status()
        assert len(other.rank(candidates=["article-7", "article-8"]).json()["items"]) == 2 - hidden


def test_the_next_ranking_counts_a_write_whichever_worker_answers(clients):
    check_that_writes_reach_the_other_worker(*clients)


def test_metrics_are_totals(clients):
    for client in clients:
        version_at(client)
    before = full_scrape(clients[0])[RANKED]
    for client in clients * 3:
        version = version_at(client)
    for figures in map(full_scrape, clients):
        assert figures[RANKED] == figures["jagrank_request_seconds_count"] == before + 6
        assert figures["jagrank_model_version"] == version


def test_workers_share_their_memory_and_run_one_thread_of_kernels(server):
    sizes = [worker.memory_full_info() for worker in server.workers()]
    assert all(size.uss < size.rss / 2 for size in sizes)
    resident = full_scrape(server)['jagrank_memory_bytes{kind="resident"}']
    assert sum(size.uss for size in sizes) < resident < sum(size.rss for size in sizes)
    assert server.log().count("cpu (1 threads)") == 2


def test_a_swap_has_reached_every_worker_when_it_is_answered(server, clients):
    one, other = clients
    old = mapped_copies(server.workers()[0])
    one.post("/v1/models/load", json={"version": 1}).raise_for_status()
    assert version_at(other) == 1
    other.post("/v1/models/split", json={"shares": {1: 0.5, 2: 0.5}}).raise_for_status()
    assert one.rank(model_version=2).json()["model_version"] == 2
    assert one.post("/v1/models/load", json={"version": 9}).status_code == 404
    other.post("/v1/models/load", json={"version": 1}).raise_for_status()
    assert one.rank(model_version=2).status_code == 404

    eventually(lambda: not any(map(os.path.exists, old)))
    first, second = map(mapped_copies, server.workers())
    assert old and first and first == second


def test_a_dead_worker_is_replaced_by_one_that_serves_the_same_and_no_total_falls(server):
    server.post("/v1/models/load", json={"version": "latest"}).raise_for_status()
    shutil.copytree(server.folder / "1", server.folder / "3")  # the newest, but nobody has swapped to it
    expected = scores(server)
    ranked, victim = full_scrape(server)[RANKED], server.workers()[0]
    victim.kill()
    eventually(lambda: has_ended(victim))
    with Client(server.url) as meanwhile:
        assert meanwhile.metric(RANKED) == ranked
    with a_client_for_each(server) as clients:
        assert [client.metric(RANKED) for client in clients] == [ranked, ranked]
        assert all(version_at(client) == 2 and scores(client) == same(expected) for client in clients)
    assert "ended with status -9, and is being replaced" in server.log()


def test_sigterm_finishes_a_request_and_leaves_nothing_behind(server):
    workers, body = server.workers(), b'{"top_k": 1}'
    commons = Path(mapped_copies(workers[0]).pop()).parents[1]
    with socket.create_connection((server.base_url.host, server.base_url.port), 120) as caller:
        caller.sendall(b"POST /v1/rank HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 12\r\n\r\n")
        assert b" 100 " in caller.recv(1_000)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: any(map(has_ended, workers)))
        caller.sendall(body)
        assert b" 200 " in caller.recv(1_000)
    assert server.process.wait(120) == 0
    assert all(map(has_ended, workers)) and not commons.exists()
    assert "Traceback" not in server.log()


def test_workers_share_redis_and_do_not_outlive_a_killed_supervisor(news, redis_server, tmp_path):
    with two_workers(
        shutil.copytree(news / "model", tmp_path / "model"), "--store", redis_server.url
    ) as server:
        with a_client_for_each(server) as clients:
            check_that_writes_reach_the_other_worker(*clients)
        workers = server.workers()
        commons = Path(mapped_copies(workers[0]).pop()).parents[1]
        server.process.kill()
        eventually(lambda: all(map(has_ended, workers)))
        assert not commons.exists()


def test_a_shared_copy_outlives_its_file_and_goes_with_its_last_mapping(tmp_path):
    (folder := tmp_path / "copies").mkdir()
    copies, file = SharedCopies(folder), tmp_path / "weights"
    file.write_bytes(b"a" * 100_000)
    first, second = copies.map(file), copies.map(file)
    file.write_bytes(b"b" * 99_999)
    assert copies.map(file).tobytes() == b"b" * 99_999
    del first
    copies.drop_unused()
    assert second.tobytes() == b"a" * 100_000 and len(list(folder.iterdir())) == 1
    del second
    copies.drop_unused()
    assert not list(folder.iterdir())


def test_a_pause_of_the_whole_server_is_not_taken_for_a_hang(monkeypatch):
    killed, clock, (ours, theirs) = [], [0.0], new_line()
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(supervisor, "_GLANCE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener, ours, theirs:
        listener.setblocking(False)
        parent = supervisor.Supervisor(listener, 1, print)
        process = SimpleNamespace(kill=lambda: killed.append(clock[0]))
        parent._children.append(supervisor._Child(0, process, ours, heard_at=0))
        for clock[0] in range(1_000, 1_100):
            parent._attend()
    assert killed == [1_061]


def test_one_fault_shows_and_only_counts_outlive_a_worker():
    def figures(fault, queued, failures):
        families = ("store_fault", "gauge", fault), ("queue_requests", "gauge", queued)
        families += (("store_failures", "counter", failures),)
        return [(f"jagrank_{name}", "", kind, [(f"jagrank_{name}", {}, x)]) for name, kind, x in families]

    totals = Totals([figures(1, 2, 3), figures(1, 20, 30), counts_in(figures(1, 200, 300))])
    assert [family.samples[0].value for family in totals.collect()] == [1, 22, 333]


def test_auto_is_a_worker_for_each_core_as_far_as_a_gpu_has_room(monkeypatch, shop):
    def count(asked, device):
        return sizing.count_workers(asked, device, shop / "model")

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sizing, "respect_cpu_limit", lambda: None)
    monkeypatch.setattr(sizing.torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(sizing.torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6))
    monkeypatch.setattr(sizing, "choose_device", sizing.torch.device)
    monkeypatch.setattr(sizing, "free_gpu_bytes", lambda: 9 << 30)
    assert [count("auto", "cpu"), count("auto", "cuda"), count(5, "cuda")] == [6, 4, 5]
    assert [sizing.serving_device(asked, shop / "model", None) for asked in ("auto", "cuda")] == [
        "cpu",
        "cuda",
    ]
    monkeypatch.setattr(sizing, "LARGE_CATALOGUE", 10)
    assert sizing.serving_device("auto", shop / "model", None) == "auto"
    monkeypatch.setattr(sys, "platform", "darwin")
    assert count("auto", "cpu") == 1
    with pytest.raises(InputError, match="needs Linux"):
        count(2, "cpu")


@pytest.mark.skipif(sizing.torch.cuda.is_available(), reason="this machine's GPU may work")
def test_auto_falls_back_from_a_gpu_that_cannot_run_a_kernel(monkeypatch, caplog):
    monkeypatch.setattr(sizing.torch.cuda, "is_available", lambda: True)
    assert sizing.choose_device("auto").type == "cpu"
    assert "Using the CPU, since a kernel failed on the GPU" in caplog.text


@pytest.mark.parametrize("flags", [("0",), ("many",), ("-1",), ("2", "--replicas", "2")])
def test_a_mistaken_count_is_named(jagrank, flags):  # noqa: F811
    assert "--workers" in jagrank("serve", "model", "--workers", *flags)[0]


def test_the_demo_refuses_a_gpu_that_is_not_there_before_it_trains(jagrank, monkeypatch):  # noqa: F811
    monkeypatch.setattr(launch.torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("JAGRANK_DEVICE", "cuda")
    error, printed = jagrank("demo")
    assert "finds no GPU" in error and not printed
