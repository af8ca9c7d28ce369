"""The id streams that the cache is measured on."""

import csv
import gzip
from itertools import groupby
from typing import NamedTuple

import numpy as np

from jagrank.models.events import NO_TIME
from jagrank.models.networks.history import Events

from ..datasets import find

SHARES = (0.01, 0.05, 0.2)  # of the table, that a cache holds


class Sizes(NamedTuple):
    items: int = 10_000_000
    draws: int = 8_192  # in a batch of the planner's stream
    rounds: int = 7  # of a race, after one to warm up
    batches: int = 16  # in a round of serving
    requests: int = 32  # in a batch
    steps: int = 60  # timed, in a run of training
    histories: int = 32  # in a step
    negatives: int = 1_024


FULL = Sizes()
GPU = Sizes(requests=512, histories=192)
QUICK = Sizes(items=100_000, draws=256, rounds=1, batches=2, requests=3, steps=3, histories=1, negatives=32)


class Stream(NamedTuple):
    name: str
    counts: np.ndarray  # [items], in the training period before the stream
    by_count: np.ndarray
    batches: list[np.ndarray]  # distinct rows, in rising order

    def capacity(self, share: float) -> int:
        return round(share * len(self.counts))


class DriftingZipf:
    """The item of rank r is drawn in proportion to about 1 / r, and ranks pass to other items over time.

    Each rank changes hands once in 8 draws an item, at a moment of its own.
    """

    def __init__(self, items: int) -> None:
        self.items, self._lifetime, self._drawn = items, 8 * items, 0
        self._random = np.random.default_rng(0)
        self._holders = self._random.permutation(items)
        # Training saw three events an item, under the ranks as they first stand.
        shares = np.diff(np.log(np.arange(1, items + 2))) / np.log(items + 1)
        self.counts = np.empty(items, np.int64)
        self.counts[self._holders] = self._random.poisson(3 * items * shares)
        self.by_count = np.argsort(-self.counts, kind="stable")

    def draw(self, size: int) -> np.ndarray:
        ranks = ((self.items + 1) ** self._random.random(size)).astype(np.int64) - 1
        golden = (5**0.5 - 1) / 2  # its multiples spread evenly
        turns = (self._drawn / self._lifetime + ranks * golden % 1).astype(np.int64)
        self._drawn += size
        return self._holders[(ranks + turns * int(self.items * golden)) % self.items]

    def restart(self) -> None:
        """Go back to the end of training."""
        self._drawn = 0

    def distinct(self, size: int) -> np.ndarray:
        rows = np.unique(self.draw(size))
        while len(rows) < size:
            rows = np.union1d(rows, self.draw(size - len(rows)))
        return rows

    def history(self, size: int) -> Events:
        items = self.draw(size)
        return Events(items, np.zeros_like(items), np.full_like(items, NO_TIME))

    def stream(self, draws: int) -> Stream:
        """Batches of `draws`, until a quarter of the ranks have changed hands."""
        self.restart()
        batches = [np.unique(self.draw(draws)) for _ in range(self._lifetime // 4 // draws)]
        return Stream("drifting Zipf", self.counts, self.by_count, batches)


def online_retail() -> Stream | None:
    """An invoice is a batch. The first fifth of them are the training period."""
    if not (path := find("online-retail/online_retail.csv.gz")):
        return None
    rows: dict[str, int] = {}
    with gzip.open(path, "rt", newline="", encoding="utf-8") as file:
        invoices = [
            np.unique([rows.setdefault(line["StockCode"], len(rows)) for line in lines])
            for _, lines in groupby(csv.DictReader(file), lambda line: line["InvoiceNo"])
        ]
    trained = len(invoices) // 5
    counts = np.bincount(np.concatenate(invoices[:trained]), minlength=len(rows))
    return Stream("online-retail", counts, np.argsort(-counts, kind="stable"), invoices[trained:])
