"""How fast one client can report impressions to a server on SQLite, beside the last release."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from .. import Row
from ..serving import over_http, released
from . import commands, traffic
from .workloads import Workload

_SLATES_A_CALL, _CALLS_A_TURN, _SECONDS = 100, 10, 30


def measure(case: str, work: Workload) -> Iterator[Row]:
    """Shown items a second. Each call of impressions is followed by one with their clicks."""
    if not (tree := released.unpacked()):
        return
    slates = traffic.slates(work)[: _SLATES_A_CALL * _CALLS_A_TURN]
    first = slates[0].impression
    samples = [json.dumps({"user": first["user"], "candidates": first["items"]}).encode()]
    with tempfile.TemporaryDirectory() as scratch:
        model = commands.released_model(work, tree)
        own, other = (shutil.copytree(model, Path(scratch, name)) for name in "ab")
        with over_http.jagrank(own, samples) as ours, over_http.jagrank(other, samples, tree) as theirs:
            turns = _reporting(ours, slates), _reporting(theirs, slates)
            yield {"case": case, "peer": "released"} | released.race(*turns, 0 if work.quick else _SECONDS)


def _reporting(server: over_http.Server, slates: list[traffic.Slate]) -> released.Turn:
    """Each turn reports the same slates under new ids."""
    numbers = count()

    def turn() -> float:
        prefix = f"{next(numbers)}-"
        renamed = [
            traffic.Slate(
                shown | {"id": prefix + shown["id"]},
                [click | {"impression": prefix + shown["id"]} for click in clicks],
            )
            for shown, clicks in slates
        ]
        with server.running(), traffic.connect(server.url) as client:
            started = time.perf_counter()
            for start in range(0, len(renamed), _SLATES_A_CALL):
                traffic.report(client, renamed[start : start + _SLATES_A_CALL])
            seconds = time.perf_counter() - started
        return sum(len(shown["items"]) for shown, _ in slates) / seconds

    return turn
