"""How fast one client can report impressions to a server on SQLite."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import Row
from . import commands, traffic
from .workloads import Workload

_SLATES_A_CALL = 100


def measure(case: str, work: Workload) -> Iterator[Row]:
    """Each call of impressions is followed by one with their clicks. The first pair is a warm-up."""
    slates, seconds = traffic.slates(work), {"impressions": 0.0, "events": 0.0}
    sample = json.dumps({"user": slates[0].impression["user"], "candidates": slates[0].impression["items"]})
    with (
        tempfile.TemporaryDirectory() as scratch,
        commands.served(commands.impression_model(work, Path(scratch)), [sample.encode()]) as server,
        server.running(),
        traffic.connect(server.url) as client,
    ):
        traffic.report(client, slates[:_SLATES_A_CALL])
        for start in range(_SLATES_A_CALL, len(slates), _SLATES_A_CALL):
            shown, clicks = zip(*slates[start : start + _SLATES_A_CALL], strict=True)
            for route, records in (
                ("impressions", list(shown)),
                ("events", [x for own in clicks for x in own]),
            ):
                started = time.perf_counter()
                traffic.store(client, route, records)
                seconds[route] += time.perf_counter() - started
    items = sum(len(slate.impression["items"]) for slate in slates[_SLATES_A_CALL:])
    yield {
        "case": case,
        "shown": items,
        "shown_a_second": items / seconds["impressions"],
        "with_their_clicks": items / sum(seconds.values()),
    }
