"""Ranking the whole catalogue by a click model: what the shortlist misses, and what a scan holds up."""

import http.client
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from jagrank.models import Ranker

from .. import Row
from . import commands
from .workloads import SLATE_COLUMNS, SLATE_KEYWORDS, Workload, split

_USERS, _MOST_CANDIDATES = 200, 10_000
_ITEMS, _SLATES, _SLATE_SIZE = 300_000, 10_000, 10
_TURNS, _PROBES, _PAUSE_SECONDS = 5, 400, 0.005


def recall(case: str, work: Workload) -> Iterator[Row]:
    """Of the ten best when every item is named, how many come when none is."""
    asked = work.rows[work.cut :].drop_duplicates("user")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Ranker.load(commands.impression_model(work, Path(scratch))) as ranker,
    ):
        everything, found = ranker.model.vocabulary.ids.tolist()[:_MOST_CANDIDATES], []
        for row in asked.sample(min(_USERS, len(asked)), random_state=0).itertuples():
            context = {key: str(row.context) for key in ranker.settings.context}
            fields = {"user": str(row.user), "context": context, "top_k": 10, "exclude_seen": False}
            true, drawn = (
                {x.item for x in ranker.rank([], ids, **fields).items} for ids in (everything, None)
            )
            found.append(len(true & drawn))
        yield {
            "case": case,
            "of_best_ten": float(np.mean(found)),
            "reported": 10 * ranker.report["shortlist_recall"],
        }


def large_catalogue(folder: Path, quick: bool) -> Workload:
    """Each user clicks on the items of one shelf."""
    random, size, slates = (
        np.random.default_rng(0),
        _ITEMS // (100 if quick else 1),
        _SLATES // (20 if quick else 1),
    )
    shelves, slate = random.integers(20, size=size), np.arange(slates).repeat(_SLATE_SIZE)
    users, items = (
        random.integers(slates // 10, size=slates)[slate],
        (size * random.random(len(slate)) ** 3).astype(int),
    )
    clicked = random.random(len(slate)) < np.where(shelves[items] == users % 20, 0.7, 0.07)
    columns = (
        slate,
        users,
        items,
        1_700_000_000 + 60 * slate,
        np.arange(len(slate)) % _SLATE_SIZE,
        clicked.astype(int),
    )
    rows = pd.DataFrame(dict(zip(SLATE_COLUMNS, columns, strict=True))).drop_duplicates(
        ["impression_id", "item_id"]
    )
    pd.DataFrame({"item_id": range(size), "shelf": [f"s{x}" for x in shelves]}).to_csv(
        file := folder / "items.csv", index=False
    )
    parts = split(rows, rows.impression_id >= slates - 1, folder)
    return Workload("large", *parts, SLATE_KEYWORDS | {"items": str(file)}, 1, "shelf", (), quick)


def probes(case: str, work: Workload) -> Iterator[Row]:
    """Liveness probes alone, and beside a caller who ranks the whole catalogue without a pause, in turns."""
    bodies = [json.dumps({"user": str(user)}).encode() for user in work.rows.user.unique()[:50]]
    alone, beside, ranked = [], [], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        commands.served(commands.impression_model(work, Path(scratch)), bodies) as server,
        server.running(),
        ThreadPoolExecutor(1) as caller,
    ):
        address = urlsplit(server.url).netloc
        for _ in range(1 if work.quick else _TURNS):
            alone += _probe(address)
            rankings = caller.submit(_rank, address, bodies, done := threading.Event())
            try:
                beside += _probe(address)
            finally:
                done.set()
            ranked += rankings.result()
    p99_alone, p99_beside = (1e3 * float(np.quantile(x, 0.99)) for x in (alone, beside))
    figures = {"p99_alone_ms": p99_alone, "p99_beside_ms": p99_beside, "ratio": p99_beside / p99_alone}
    yield {"case": case} | figures | {"ranking_ms": 1e3 * float(np.median(ranked))}


def _probe(address: str) -> list[float]:
    seconds = []
    with closing(http.client.HTTPConnection(address)) as connection:
        for _ in range(_PROBES):
            time.sleep(_PAUSE_SECONDS)
            seconds.append(_timed(connection, "GET", "/health/live", None))
    return seconds


def _rank(address: str, bodies: list[bytes], done: threading.Event) -> list[float]:
    seconds: list[float] = []
    with closing(http.client.HTTPConnection(address)) as connection:
        while not done.is_set():
            seconds.append(_timed(connection, "POST", "/v1/rank", bodies[len(seconds) % len(bodies)]))
    return seconds


def _timed(connection: http.client.HTTPConnection, method: str, path: str, body: bytes | None) -> float:
    started = time.perf_counter()
    connection.request(method, path, body)
    (reply := connection.getresponse()).read()
    if reply.status != 200:
        raise RuntimeError(f"{path} answered {reply.status}")
    return time.perf_counter() - started
