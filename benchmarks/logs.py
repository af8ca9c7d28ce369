"""Reading a log of one million events and one of ten million, which may take at most 11 times as long."""

import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from jagrank.models.logs.reader import read_log

from . import Row

if TYPE_CHECKING:  # a reader's process does without torch, whose memory would count as the reader's
    import torch

_SIZES, _QUICK_SIZES = (1_000_000, 10_000_000), (1_000, 10_000)
_ROUNDS = 3


def run(device: "torch.device", quick: bool = False) -> Iterator[Row]:
    sizes = _QUICK_SIZES if quick else _SIZES
    for kind in ("csv",) if quick else ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as scratch:
            paths = [simulate(Path(scratch, f"{events}.{kind}"), events) for events in sizes]
            # The sizes take turns, so that noise falls on both alike.
            rounds = [list(map(_read_afresh, paths)) for _ in range(1 if quick else _ROUNDS)]
        small, large = (
            {key: statistics.median(one[key] for one in turns) for key in turns[0]}
            for turns in zip(*rounds, strict=True)
        )
        yield {"case": kind} | small
        yield (
            {"case": kind}
            | large
            | {f"{key}_ratio": large[key] / small[key] for key in ("seconds", "peak_mb")}
        )


def simulate(path: Path, events: int) -> Path:
    """Users and items grow with the log, and both are long-tailed. Times are in no order."""

    def chance(salt: int) -> str:
        return f"(hash(4 * range + {salt}) / 2 ** 64)"

    duckdb.sql(f"""
        COPY (SELECT 'user-' || floor({events // 20} * {chance(0)} ** 2)::INT AS user_id,
            'item-' || floor({events // 50} * {chance(1)} ** 4)::INT AS item_id,
            ['view', 'cart', 'purchase'][1 + floor(3 * {chance(2)} ** 4)::INT] AS action,
            make_timestamp((1.7e9 + 3e7 * {chance(3)})::BIGINT * 1000000) AS timestamp
        FROM range({events})) TO '{path}'
    """)
    return path


def _read_afresh(path: Path) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        return fresh.submit(_read, path).result()


def _read(path: Path) -> Row:
    started = time.perf_counter()
    events = len(read_log(path).items)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"events": events, "seconds": time.perf_counter() - started, "peak_mb": peak_mb}
