"""What a store that keeps everything adds to a server's start, as its past grows."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from jagrank.models import Ranker
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Impression, Store
from jagrank.service.engine.follower import Follower

from .. import Row
from . import commands
from .workloads import Workload

_SLATES_A_CALL, _STARTS = 5_000, 5
_LONG_AGO = 1e9  # before any version's log


def measure(case: str, work: Workload) -> Iterator[Row]:
    """The counters' first catch-up, with no checkpoint. No other part of a start reads impressions."""
    with tempfile.TemporaryDirectory() as scratch:
        model, stored = commands.impression_model(work, Path(scratch)), 0
        with closing(open_store(None, Path(scratch))) as store:
            for size in (5_000, 10_000) if work.quick else (100_000, 1_000_000):
                for start in range(stored, size, _SLATES_A_CALL):
                    store.add_impressions([_past_slate(n) for n in range(start, start + _SLATES_A_CALL)])
                stored, seconds = size, [_catch_up_seconds(model, store) for _ in range(_STARTS)]
                yield {"case": case, "impressions": size, "catch_up_ms": 1e3 * statistics.median(seconds)}


def _past_slate(number: int) -> Impression:
    items = [f"item-{(number + place) % 1_000}" for place in range(10)]
    return Impression(str(number), f"user-{number % 10_000}", items, {}, _LONG_AGO + number, None)


def _catch_up_seconds(model: Path, store: Store) -> float:
    with Ranker.load(model, device="cpu") as ranker:
        follower = Follower(ranker.following, store)
        follower.warm_up()
        started = time.perf_counter()
        follower.catch_up()
        return time.perf_counter() - started
