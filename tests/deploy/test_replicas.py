"""Two Ray Serve replicas on loopback. Ray starts slowly, so the tests share them, and run in order."""

import ipaddress
import os
import re
import shutil
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from jagrank.models import InputError
from jagrank.service.options import ServeOptions
from jagrank.service.replicas.cluster import share_of
from jagrank.service.replicas.deployment import serve
from tests.deploy.prometheus import scraping
from tests.servers import JAGRANK, Client, RedisServer, eventually, free_port, has_ended

RANKED = "jagrank_request_seconds_count"


@pytest.fixture(scope="module")
def cluster(shop, tmp_path_factory):
    """A client of the shared port, with the `process` and a client of each of the `replicas`' own ports."""
    folder = tmp_path_factory.mktemp("replicas")
    model, log, first = shutil.copytree(shop / "model", folder / "model"), folder / "log", two_free_ports()
    with RedisServer(folder) as redis, log.open("w") as output:
        flags = f"--replicas 2 --no-direct --port 0 --metrics-port {first} --store {redis.url}".split()
        environment = os.environ | {"RAY_ADDRESS": "local"}
        process = psutil.Popen([*JAGRANK, "serve", model, *flags], stderr=output, env=environment)
        try:
            eventually(lambda: "replicas serve" in log.read_text() or process.poll() is not None, 300)
            assert process.poll() is None, log.read_text()
            with (
                Client(re.search(r"Listening on (\S+)", log.read_text())[1]) as client,
                Client(f"http://127.0.0.1:{first}") as one,
                Client(f"http://127.0.0.1:{first + 1}") as other,
            ):
                client.process, client.replicas = process, (one, other)
                yield client
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


def two_free_ports():
    """Neighbours, below the range from which the system hands ports to Ray and the other tests."""
    taken = {connection.laddr.port for connection in psutil.net_connections()}
    return next(port for port in range(20_000 + free_port() % 10_000, 32_000) if not {port, port + 1} & taken)


def sockets_of(cluster):
    for member in cluster.process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield from ((member, connection) for connection in member.net_connections("tcp"))


def replies_from_both(cluster, **request):
    """Repeats the request until each replica has answered it."""
    before, replies = [replica.metric(RANKED) for replica in cluster.replicas], []

    def ask():
        replies.append(cluster.rank(**request).raise_for_status().json())
        return all(replica.metric(RANKED) > n for replica, n in zip(cluster.replicas, before, strict=True))

    eventually(ask)
    return replies


def test_an_event_sent_through_one_is_seen_by_both(cluster, ranker):
    events = [{"user": "ada", "item": "pro-tent-green", "timestamp": 1_740_000_000}]
    cluster.post("/v1/events", json={"events": events}).raise_for_status()
    expected = ranker.rank([{"item": "pro-tent-green", "timestamp": 1_740_000_000}], top_k=1).items[0]
    for reply in replies_from_both(cluster, user="ada", top_k=1):
        assert reply["history"]["used"] == 1
        assert reply["items"][0]["score"] == pytest.approx(expected.score, abs=1e-4)


def test_a_swap_reaches_both(cluster):
    assert {reply["model_version"] for reply in replies_from_both(cluster)} == {2}
    cluster.post("/v1/models/load", json={"version": 1}).raise_for_status()
    eventually(lambda: all(replica.metric("jagrank_model_version") == 1 for replica in cluster.replicas))
    assert {reply["model_version"] for reply in replies_from_both(cluster)} == {1}


def test_totals_in_prometheus_cover_both(cluster, tmp_path):
    before = sum(replica.metric(RANKED) for replica in cluster.replicas)
    sent = len(replies_from_both(cluster))
    with scraping([replica.url.removeprefix("http://") for replica in cluster.replicas], tmp_path) as query:
        eventually(lambda: len(query(f"{RANKED} > 0")) == 2)
        assert query(f"sum({RANKED})") == [before + sent]


def test_ray_keeps_to_loopback(cluster):
    addresses = {end.ip for _, socket in sockets_of(cluster) for end in (socket.laddr, socket.raddr) if end}
    assert addresses
    assert [ip for ip in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback] == []
    commands = [" ".join(member.cmdline()) for member in cluster.process.children()]
    assert not any("dashboard.py" in command for command in commands)  # it asks cloud metadata addresses


def test_service_continues_when_one_is_killed(cluster):
    doomed, survivor = cluster.replicas
    cluster.post("/v1/models/load", json={"version": 1}).raise_for_status()
    (process,) = {member for member, s in sockets_of(cluster) if s.laddr.port == doomed.base_url.port}
    process.kill()
    # A request that Ray had already given to the dead replica fails; later ones must not.
    eventually(lambda: all(cluster.rank().status_code == 200 for _ in range(20)))
    assert survivor.metric(RANKED) >= 20

    def replaced():
        assert cluster.rank().status_code == 200
        with suppress(httpx.TransportError):
            return doomed.metric(RANKED) > 0

    eventually(replaced)
    assert doomed.metric("jagrank_model_version") == 1


def test_sigterm_stops_ray_too(cluster):
    members = cluster.process.children(recursive=True)
    cluster.process.send_signal(signal.SIGTERM)
    assert cluster.process.wait(120) == 0
    eventually(lambda: all(map(has_ended, members)))


def test_replicas_need_redis(shop):
    with pytest.raises(InputError, match="--store redis://"):
        serve(ServeOptions(shop / "model"), 2, None, direct=False)


@pytest.mark.parametrize(
    ("machines", "count", "device", "cpus", "gpus"),
    [
        ([{"CPU": 2}], 2, "auto", 1, 0),
        ([{"CPU": 2}], 5, "auto", 0.33, 0),
        ([{"CPU": 16, "GPU": 2}], 3, "auto", 5, 0.5),
        ([{"CPU": 16, "GPU": 8}], 2, "cuda", 8, 1),
        ([{"CPU": 16, "GPU": 2}], 2, "cpu", 8, 0),
        ([{}, {"CPU": 2}, {"CPU": 8, "GPU": 1}, {"CPU": 16, "GPU": 1}], 4, "auto", 4, 0.5),
    ],
)
def test_replicas_share_the_machines_evenly(machines, count, device, cpus, gpus):
    nodes = [{"Alive": True, "Resources": resources} for resources in machines]
    assert share_of(nodes, count, device) == {"num_cpus": cpus, "num_gpus": gpus}
