"""Servers on loopback, driven by wrk, which shares their cores."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .. import Row
from .peers import require_same_replies
from .workloads import Workload

P99_LIMIT_MS = 50
_CONNECTIONS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 96, 128, 192)
_BATCHES = (1, 4, 8, 16)
_SECONDS, _TURNS = 2, 3
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _post(url: str, body: bytes) -> bytes:
    request = urllib.request.Request(f"{url}/v1/rank", body, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=120) as reply:
        return reply.read()


class Server(NamedTuple):
    """It is stopped between its turns, so that an idle one's polling takes nothing from the other."""

    url: str
    group: int  # LitServe has worker processes
    replies: list[bytes]

    @contextmanager
    def running(self) -> Iterator[None]:
        os.killpg(self.group, signal.SIGCONT)
        yield
        os.killpg(self.group, signal.SIGSTOP)


@contextmanager
def started(
    arguments: Sequence[object], samples: Sequence[bytes], cwd: Path | None = None
) -> Iterator[Server]:
    """The argument PORT is replaced by a free one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, url = [str(port if part == "PORT" else part) for part in arguments], f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command], cwd=cwd, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + 180
            while True:
                try:
                    replies = [_post(url, body) for body in samples]
                    break
                except OSError as error:
                    refused = getattr(error, "code", 503) != 503
                    if refused or process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()}") from error
                    time.sleep(0.2)
            os.killpg(process.pid, signal.SIGSTOP)
            yield Server(url, process.pid, replies)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def jagrank(
    folder: Path, samples: Sequence[bytes], cwd: Path | None = None
) -> AbstractContextManager[Server]:
    """With no history cache, as the bodies repeat."""
    command = ["jagrank.service", "serve", folder, "--port", "PORT", "--history-cache-mb", 0]
    return started(command, samples, cwd)


def drive(url: str, bodies: Path, connections: int, seconds: int) -> Row:
    script = Path(__file__).with_name("cycle.lua")
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout=10s",
        "-s",
        script,
        url,
        "--",
        bodies,
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {"connections": connections} | json.loads(output.splitlines()[-1])


def _sweep(server: Server, bodies: Path, quick: bool) -> list[Row]:
    """More and more connections, until p99 has twice passed the limit."""
    with server.running():
        points = [drive(server.url, bodies, 8, 1)]  # a warm-up, or all that a quick run does
        for connections in () if quick else _CONNECTIONS:
            points.append(drive(server.url, bodies, connections, _SECONDS))
            if sum(point["p99_ms"] > P99_LIMIT_MS for point in points[1:]) == 2:
                break
    return points[1:] or points


def median_curve(sweeps: Sequence[list[Row]]) -> list[Row]:
    """As far as most of the sweeps went."""
    steps = [list(filter(None, points)) for points in zip_longest(*sweeps)]
    return [
        {name: median(point[name] for point in points) for name in points[0]}
        | {"connections": points[0]["connections"], "errors": sum(point["errors"] for point in points)}
        for points in steps
        if 2 * len(points) > len(sweeps)
    ]


def goodput_of(points: Sequence[Row]) -> float:
    return max((p["qps"] for p in points if p["p99_ms"] < P99_LIMIT_MS and not p["errors"]), default=0.0)


def race(case: str, work: Workload, quick: bool) -> Iterator[Row]:
    """LitServe's settings are tried one by one. The best then takes turns with ours."""
    bodies, cores = work.bodies(), len(os.sched_getaffinity(0))
    setups = [(1, 2)] if quick else [(workers, batch) for workers in sorted({1, cores}) for batch in _BATCHES]

    def litserve(setup: tuple[int, int]) -> AbstractContextManager[Server]:
        return started([f"{__package__}.litserve_peer", work.folder, "PORT", *setup], bodies[:20])

    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "bodies")).write_bytes(b"\n".join(bodies))
        trials = {}
        for setup in setups:
            with litserve(setup) as peer:
                trials[setup] = _sweep(peer, file, quick)
        best = max(trials, key=lambda setup: goodput_of(trials[setup]))
        with jagrank(work.folder, bodies[:20]) as ours, litserve(best) as peer:
            require_same_replies("litserve", peer.replies, ours.replies)
            turns = [
                [_sweep(server, file, quick) for server in (ours, peer)]
                for _ in range(1 if quick else _TURNS)
            ]
    own, theirs = map(median_curve, zip(*turns, strict=True))
    qps, peer_qps = goodput_of(own), goodput_of(theirs)
    yield {
        "case": case,
        "peer": "litserve",
        "speedup": qps / peer_qps if peer_qps else None,
        "ours_qps": qps,
        "peer_qps": peer_qps,
        "setup": "{} workers, batches of {}".format(*best),
    }
    alone, peer_alone = own[0]["p50_ms"], min(curve[0]["p50_ms"] for curve in trials.values())
    yield {
        "case": f"lone-{case}",
        "peer": "litserve",
        "speedup": peer_alone / alone,
        "ours_ms": alone,
        "peer_ms": peer_alone,
    }
    for server, curve in ("jagrank", own), ("litserve", theirs):
        yield from ({"case": f"curve-{case}", "server": server} | point for point in curve)
