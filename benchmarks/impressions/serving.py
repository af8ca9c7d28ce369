"""Rankings a second for stored users, while impressions and clicks keep arriving."""

import json
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from .. import Row
from ..serving import released
from ..serving.over_http import (
    P99_LIMIT_MS,
    Server,
    drive,
    goodput_of,
    jagrank,
    median_curve,
    redis_server,
    started,
)
from . import commands, lightgbm_server, redis_counts, traffic, tuned
from .features import Features, replay
from .workloads import Workload

_CANDIDATES, _BODIES, _CHECKED_SLATES = 100, 2_000, 100
_CONNECTIONS, _SECONDS, _TURNS = (1, 2, 4, 8, 16, 32, 64, 128), 2, 3


def race(case: str, work: Workload) -> Iterator[Row]:
    slates = traffic.slates(work)[_CHECKED_SLATES:]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, full, plain = Path(scratch), requests(work), requests(work, context=False)
        workers = _best_workers(work, folder)
        starting = {
            "jagrank": commands.served(commands.impression_model(work, folder), full[:20], "auto"),
            "next-item": commands.served(commands.next_item_model(work, folder), plain[:20], "auto"),
            "fastapi-lightgbm": lightgbm_peer(work, folder, workers),
        }
        servers, feeds, turns = {}, {}, []
        for name, start in starting.items():
            servers[name] = server = stack.enter_context(start)
            feeds[name] = traffic.Feed(server.url, slates, clicks_only=name == "next-item")
            if any(len(json.loads(reply)["items"]) != _CANDIDATES for reply in server.replies):
                raise ValueError(f"{name} did not rank every candidate")
        bodies = dict.fromkeys(servers, full) | {"next-item": plain}
        for _ in range(1 if work.quick else _TURNS):
            turns.append(
                {name: _sweep(servers[name], feeds[name], bodies[name], work.quick) for name in servers}
            )
    curves = {name: median_curve([turn[name] for turn in turns]) for name in servers}
    qps = {name: goodput_of(curve) for name, curve in curves.items()}
    # Whatever the p99: a peer that is often near the limit would otherwise look slower than it is.
    peak = {name: max(point["qps"] for point in curve) for name, curve in curves.items()}
    for peer, setup in ("next-item", {}), ("fastapi-lightgbm", {"workers": workers}):
        yield {
            "case": case,
            "peer": peer,
            "speedup": qps["jagrank"] / qps[peer] if qps[peer] else None,
            "speedup_at_peak": peak["jagrank"] / peak[peer],
            "ours_qps": qps["jagrank"],
            "peer_qps": qps[peer],
            "ours_slates_a_second": feeds["jagrank"].rate,
            "peer_slates_a_second": feeds[peer].rate,
        } | setup
    for name, curve in curves.items():
        yield from ({"case": f"curve-{case}", "server": name} | point for point in curve)


def beside_release(case: str, work: Workload) -> Iterator[Row]:
    """Each commit serves the model that it trains by default, with one process."""
    if not (tree := released.unpacked()):
        return
    bodies = requests(work)
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "bodies")).write_bytes(b"\n".join(bodies))
        own = commands.impression_model(work, Path(scratch))
        other = shutil.copytree(commands.released_model(work, tree), Path(scratch, "released"))
        with jagrank(own, bodies[:20]) as ours, jagrank(other, bodies[:20], tree) as theirs:
            yield {"case": case, "peer": "released"} | released.race_over_http(ours, theirs, file, work.quick)


def requests(work: Workload, context: bool = True) -> list[bytes]:
    """Readers as they come in the later part, if they have a past. Candidates are of the newest articles."""
    earlier, choose = work.rows[: work.cut], random.Random(0)
    # A next-item version knows only what was clicked, and would skip the work for any other.
    fresh = earlier["item"][earlier[work.labels[0]] == 1].unique()[-2 * _CANDIDATES :].tolist()
    stored, shown = set(earlier.user), (slate.impression for slate in traffic.slates(work))
    bodies = [
        {"user": slate["user"], "candidates": choose.sample(fresh, _CANDIDATES)}
        | ({"context": slate["context"]} if context else {})
        for slate in shown
        if slate["user"] in stored
    ]
    return [json.dumps(body).encode() for body in bodies[:_BODIES]]


@contextmanager
def lightgbm_peer(work: Workload, folder: Path, workers: int) -> Iterator[Server]:
    """It must first give the offline peer's scores, on a replay of the later part's first slates."""
    features, (model,) = Features.of(work), tuned.models(work)["lightgbm"]
    lightgbm_server.save(folder, features, model)
    with redis_server(folder) as port:
        redis_counts.fill(port, work, features)
        command = [lightgbm_server.__name__, folder, port, "PORT", workers]
        with started(command, requests(work)[:20]) as server:
            with server.running(), traffic.connect(server.url) as client:
                scores = traffic.replay(client, traffic.slates(work)[:_CHECKED_SLATES])
            offline = model.logits(replay(work, features)[work.cut :][: len(scores)])
            if not (error := np.abs(offline - scores).max()) <= 1e-4:
                raise ValueError(f"the LightGBM server differs from the offline peer by {error:.3g}")
            yield server


def _best_workers(work: Workload, folder: Path) -> int:
    """One worker for the LightGBM server, or one for each core."""

    def goodput(workers: int) -> float:
        with lightgbm_peer(work, folder, workers) as peer:
            feed = traffic.Feed(peer.url, traffic.slates(work)[_CHECKED_SLATES:], clicks_only=False)
            return goodput_of(_sweep(peer, feed, requests(work), work.quick))

    return 1 if work.quick else max({1, len(os.sched_getaffinity(0))}, key=goodput)


def _sweep(server: Server, feed: traffic.Feed, bodies: list[bytes], quick: bool) -> list[Row]:
    """More and more connections, until p99 has twice passed the limit."""
    with tempfile.TemporaryDirectory() as scratch, server.running(), feed.flowing():
        (file := Path(scratch, "bodies")).write_bytes(b"\n".join(bodies))
        points = [drive(server.url, file, 2, 1)]  # a warm-up, or all that a quick run does
        for connections in () if quick else _CONNECTIONS:
            points.append(drive(server.url, file, connections, _SECONDS))
            if sum(point["p99_ms"] > P99_LIMIT_MS for point in points[1:]) == 2:
                break
    return points[1:] or points
