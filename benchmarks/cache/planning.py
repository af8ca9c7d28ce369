"""The planner alone: how many rows it copies, and how fast it decides."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import Row
from .policies import NO_ROWS, Lru, belady_copies, lru_copies, our_copies, static_copies, warm_planner
from .streams import SHARES, Stream
from .turns import take_turns


def rows_copied(stream: Stream) -> Iterator[Row]:
    policies = {"ours": our_copies, "lru": lru_copies, "static": static_copies, "belady": belady_copies}
    for share in SHARES:
        copies = {name: count(stream, stream.capacity(share)) for name, count in policies.items()}
        yield {
            "case": f"rows copied, {stream.name}",
            "cache_share": share,
            "ids": sum(map(len, stream.batches)),
            **copies,
            "ours_over_better_peer": copies["ours"] / min(copies["lru"], copies["static"]),
        }


def speed(stream: Stream, rounds: int) -> Iterator[Row]:
    ids = sum(map(len, stream.batches)) / len(stream.batches)
    for share in SHARES:
        seconds = _race(stream, stream.capacity(share), rounds)
        yield {
            "case": f"planner, {share:.0%} cache",
            "peer": "Python LRU dict",
            "speedup": seconds["lru"] / seconds["ours"],
            "ours_million_ids_per_s": ids / seconds["ours"] / 1e6,
            "peer_million_ids_per_s": ids / seconds["lru"] / 1e6,
        }


def _race(stream: Stream, capacity: int, rounds: int) -> dict[str, float]:
    planner, lru = warm_planner(stream, capacity), Lru(stream.by_count, capacity)

    def ours(batches: Sequence[np.ndarray]) -> list[int]:
        return [len(planner.plan(rows, NO_ROWS, planner.batches - 1).slots) for rows in batches]

    def theirs(batches: Sequence[np.ndarray]) -> list[int]:
        return [len(lru.plan(rows)[0]) for rows in batches]

    def check(placed: dict[str, Any]) -> None:
        """The policies choose different slots, so only their number can agree."""
        if placed["ours"] != placed["lru"]:
            raise ValueError("the planners placed different numbers of rows")

    return take_turns(
        {"ours": ours, "lru": theirs}, stream.batches[: len(stream.batches) // 2], rounds, check
    )
