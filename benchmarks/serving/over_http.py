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
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .. import Row

P99_LIMIT_MS = 50
_CONNECTIONS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _post(url: str, body: bytes) -> bytes:
    request = urllib.request.Request(f"{url}/v1/rank", body, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=120) as reply:
        return reply.read()


class Server(NamedTuple):
    """It is stopped between its turns, so that an idle one's polling takes nothing from the other."""

    url: str
    group: int  # of its processes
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
                    refused = getattr(error, "code", 503) not in (
                        404,
                        503,
                    )  # Ray's proxy starts with no route
                    if refused or process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()}") from error
                    time.sleep(0.2)
            os.killpg(process.pid, signal.SIGSTOP)
            yield Server(url, process.pid, replies)
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """First with time to tidy up."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGCONT)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def jagrank(
    folder: Path, samples: Sequence[bytes], cwd: Path | None = None, flags: Sequence[object] = ()
) -> AbstractContextManager[Server]:
    """With no history cache, as the bodies repeat."""
    command = ["jagrank.service", "serve", folder, "--port", "PORT", "--history-cache-mb", 0, *flags]
    return started(command, samples, cwd)


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    """With no persistence, which favours a peer: our SQLite has each call on disk before it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("Ready to accept" in line for line in process.stdout):
                raise RuntimeError("redis-server did not start")
            yield port
        finally:
            process.kill()


def drive(url: str, bodies: Path, connections: int, seconds: int, *headers: str, threads: int = 1) -> Row:
    script = Path(__file__).with_name("cycle.lua")
    command = [
        "wrk",
        f"-t{threads}",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout=10s",
        *(f"-H{header}" for header in headers),
        "-s",
        script,
        url,
        "--",
        bodies,
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {"connections": connections} | json.loads(output.splitlines()[-1])


def sweep(server: Server, bodies: Path, quick: bool, seconds: int = 2) -> list[Row]:
    """More and more connections, until p99 has twice passed the limit."""
    with server.running():
        points = [drive(server.url, bodies, 8, 1)]  # a warm-up, or all that a quick run does
        for connections in () if quick else _CONNECTIONS:
            points.append(drive(server.url, bodies, connections, seconds))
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
