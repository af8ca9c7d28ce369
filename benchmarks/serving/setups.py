"""Our own server in different set-ups: workers, supervisors, Ray's replicas, and stored users."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import psutil

from .. import Row
from . import over_http
from .over_http import Server, drive, redis_server
from .peers import require_same_replies
from .released import race
from .workloads import Workload

_CONNECTIONS, _SECONDS, _TURNS = 32, 2, 5
_RACE_SECONDS = 60
_PROJECTED_CORES = 16, 64
_REQUESTS_A_CONNECTION = 100  # for the projection


def workers(case: str, work: Workload, quick: bool) -> Iterator[Row]:
    """The supervisor is the serial share: it deals out every connection, and sees no request."""
    count = len(os.sched_getaffinity(0))
    with (
        _bodies(work) as file,
        _served(work, "--workers", 1) as one,
        _served(work, "--workers", count) as many,
    ):
        rates = [
            [_rate(server, file, quick) for server in (many, one)] for _ in range(1 if quick else _TURNS)
        ]
        ours, theirs = map(median, zip(*rates, strict=True))
        yield {
            "case": case,
            "peer": "one process",
            "speedup": ours / theirs,
            "ours_qps": ours,
            "peer_qps": theirs,
        }

        supervisor = psutil.Process(many.group)
        family = [supervisor, *supervisor.children()]
        private = [process.memory_full_info().uss / 2**20 for process in (psutil.Process(one.group), *family)]
        yield {
            "case": case,
            "private_mb": dict(zip(("lone process", "supervisor", *range(count)), private, strict=True)),
        }

        per_request = _cpu_seconds(many, family[1:], file)
        per_connection = _cpu_seconds(many, family[:1], file, "Connection: close")
    serial = per_connection / _REQUESTS_A_CONNECTION
    yield {
        "case": case,
        "worker_us": 1e6 * per_request,
        "supervisor_us_a_connection": 1e6 * per_connection,
    } | {f"projected_qps_on_{cores}": 1 / (serial + per_request / cores) for cores in _PROJECTED_CORES}


def stored(case: str, work: Workload, quick: bool) -> Iterator[Row]:
    """Users whose events are in SQLite, beside the same histories in the requests."""
    inline = [json.loads(body) for body in work.bodies()]
    by_user = [{"user": f"user-{n}", "candidates": one["candidates"]} for n, one in enumerate(inline)]
    with tempfile.TemporaryDirectory() as scratch, _bodies(work) as inline_file:
        (stored_file := Path(scratch, "bodies")).write_text("\n".join(map(json.dumps, by_user)))
        with _served(work, "--store", Path(scratch, "store.db")) as server:
            with server.running(), httpx.Client(base_url=server.url, trust_env=False) as client:
                for sent, asked in zip(inline, by_user, strict=True):
                    events = [event | {"user": asked["user"]} for event in sent["history"]]
                    client.post("/v1/events", json={"events": events}).raise_for_status()
                replies = [
                    client.post("/v1/rank", json=one).content for one in by_user[: len(server.replies)]
                ]
            require_same_replies("inline", server.replies, replies)
            turns = (partial(_rate, server, file, quick=True) for file in (stored_file, inline_file))
            yield {"case": case, "peer": "inline"} | race(*turns, 0 if quick else _RACE_SECONDS)


def supervisors(case: str, work: Workload, quick: bool) -> Iterator[Row]:
    """The same application under each. Every turn opens its connections anew, and keeps them."""
    count, samples = len(os.sched_getaffinity(0)), work.bodies()[:20]
    with _bodies(work) as file, ExitStack() as stack:
        servers = {"jagrank": stack.enter_context(_served(work, "--workers", count))}
        for name in "uvicorn", "gunicorn":
            command = [f"{__package__}.supervisor_peer", work.folder, "PORT", name, count]
            servers[name] = stack.enter_context(over_http.started(command, samples))
            with servers[name].running():
                time.sleep(10)  # the first answer needs only one of its workers
        turns = [[_rate(x, file, quick) for x in servers.values()] for _ in range(1 if quick else 2 * _TURNS)]
        for (name, server), rates in zip(servers.items(), zip(*turns, strict=True), strict=True):
            family = [parent := psutil.Process(server.group), *parent.children()]
            private = sum(process.memory_full_info().uss for process in family) / 2**20
            yield {
                "case": case,
                "by": name,
                "qps": median(rates),
                "least_qps": min(rates),
                "private_mb": private,
            }


def replicas(case: str, work: Workload, quick: bool) -> Iterator[Row]:
    """One after another, all on one Redis: Ray would replace a replica that was paused."""
    count, rates = len(os.sched_getaffinity(0)), {}
    ways = {"workers": ["--workers", count], "direct": ["--replicas", count]}
    ways |= {"proxied": [*ways["direct"], "--no-direct"], "workers again": ways["workers"]}
    with _bodies(work) as file, redis_server(file.parent) as port:
        for way, flags in ways.items():
            with (
                _served(
                    work, *flags, "--store", f"redis://127.0.0.1:{port}", "--allow-lossy-store"
                ) as server,
                server.running(),
            ):
                time.sleep(20 * ("--replicas" in flags))  # the first answer needs only one of them
                rates[way] = median(_qps(server, file, _SECONDS) for _ in range(1 if quick else _TURNS))
    peer = max(rates.pop("workers"), rates.pop("workers again"))
    for way, rate in rates.items():
        yield {
            "case": case,
            "ray": way,
            "peer": "workers",
            "speedup": rate / peer,
            "ours_qps": rate,
            "peer_qps": peer,
        }


@contextmanager
def _bodies(work: Workload) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "bodies")).write_bytes(b"\n".join(work.bodies()))
        yield file


def _served(work: Workload, *flags: object) -> AbstractContextManager[Server]:
    return over_http.jagrank(work.folder, work.bodies()[:20], flags=flags)


def _rate(server: Server, file: Path, quick: bool) -> float:
    with server.running():
        return _qps(server, file, 1 if quick else _SECONDS)


def _qps(server: Server, file: Path, seconds: int, *headers: str) -> float:
    if (point := drive(server.url, file, _CONNECTIONS, seconds, *headers))["errors"]:
        raise RuntimeError(f"{point['errors']} requests failed, so the rates cannot be compared")
    return point["qps"]


def _cpu_seconds(server: Server, processes: Sequence[psutil.Process], file: Path, *headers: str) -> float:
    """For each request."""

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    with server.running():
        before, requests = used(), 2 * _SECONDS * _qps(server, file, 2 * _SECONDS, *headers)
        return (used() - before) / requests
