"""Serving under load, in this process: the queue never empties, and packing overlaps with compute."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.embeddings.cache import CachedTable
from jagrank.models.embeddings.placement import serving_table
from jagrank.models.embeddings.table import Table
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.settings import Settings
from jagrank.models.scoring.batch import Query
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.neighbours import Neighbours
from jagrank.models.signals.popularity import Popularity
from jagrank.models.signals.retriever import Blend, Retriever
from jagrank.models.storage.folder import Model, add_version, load_version

from .. import Row
from ..timing import require_agreement
from .link import SlowLink
from .peers import LruTable
from .policies import lru_copies
from .streams import SHARES, DriftingZipf, Sizes, Stream
from .turns import take_turns

EVENTS, CANDIDATES = 150, 100
QUEUED_BATCHES = 2
TOLERANCE = 1e-6

Batches = Sequence[list[Query]]


def stored_model(folder: Path, zipf: DriftingZipf) -> Model:
    """An untrained model of the default shape for so many items, mapped from a copy in `folder`."""
    settings, vocabulary = Settings(layers=1), Vocabulary.of(map(str, range(zipf.items)))
    popularity, prior = Popularity(zipf.counts, zipf.by_count), np.zeros(zipf.items, np.float32)
    stages = Stages.blended(Retriever(popularity, np.empty(0), Neighbours.none(zipf.items), prior, Blend()))
    vectors = torch.randn(zipf.items, settings.width)
    add_version(folder, Model(settings, build_network(settings), vectors, stages, vocabulary, None, {}))
    return load_version(folder)[1]


def query_batches(zipf: DriftingZipf, sizes: Sizes) -> Batches:
    zipf.restart()
    return [
        [Query(zipf.history(EVENTS), zipf.distinct(CANDIDATES)) for _ in range(sizes.requests)]
        for _ in range((sizes.rounds + 1) * sizes.batches)
    ]


def serve(scorer: Scorer, batches: Batches) -> np.ndarray:
    """Every candidate's score, by the calls that the server's scheduler makes."""
    arriving, scores = iter(batches), []
    queue: deque[tuple[list[Query], list[int]]] = deque()

    def take_batch() -> list[Query]:
        while len(queue) <= QUEUED_BATCHES:
            batch = next(arriving, [])
            queue.append((batch, list(map(scorer.expect, batch))))
        batch, tickets = queue.popleft()
        for ticket in tickets:
            scorer.forget(ticket)
        return batch

    with ThreadPoolExecutor(1) as packer:
        following = packer.submit(scorer.prepare, take_batch())
        for _ in batches:
            prepared, following = following.result(), packer.submit(scorer.prepare, take_batch())
            scores += [found.scores for found in scorer.compute(prepared)]
            scorer.release(prepared)
    return np.concatenate(scores)


def waiting(model: Model, batches: Batches) -> Iterator[Row]:
    """The link is set so that the LRU cache's copies take half as long as compute, then just as long."""
    popularity, cpu = model.popularity, torch.device("cpu")
    stages, by_count = popularity.counts, popularity.order
    plain = _scorer(model, Table(model.vectors))
    expected, compute = (
        serve(plain, batches),
        median(_compute_seconds(plain, batch) for batch in batches[:32]),
    )
    stream = Stream("requests", stages, by_count, [_distinct_rows(batch) for batch in batches])

    def waited(table: Table, link: SlowLink, seconds_per_row: float) -> float:
        link.seconds_per_row = seconds_per_row
        with closing(table):
            require_agreement(
                type(table).__name__, serve(_scorer(model, table), batches), expected, TOLERANCE
            )
        link.seconds_per_row = 0.0  # for the next table's warm start
        return table.stats().waited_seconds / len(batches)

    for share in SHARES:
        capacity, link = stream.capacity(share), SlowLink()
        misses = lru_copies(stream, capacity) / len(batches)
        for load in 0.5, 1.0:
            pace = load * compute / misses
            ours = waited(
                CachedTable(model.vectors, by_count, stages, cpu, capacity, link.engine), link, pace
            )
            theirs = waited(LruTable(model.vectors, by_count, capacity, link.engine), link, pace)
            yield {
                "case": f"waiting for rows, simulated link at {load:g} of compute, {share:.0%} cache",
                "peer": "LRU, fetching on a miss",
                "speedup": theirs / ours,
                "ours_ms": 1e3 * ours,
                "peer_ms": 1e3 * theirs,
                "compute_ms": 1e3 * compute,
            }


def throughput(
    model: Model, batches: Batches, rounds: int, device: torch.device, share: float
) -> Iterator[Row]:
    """Scoring alone, with no HTTP to dilute what the caches cost."""
    vectors, popularity = model.vectors, model.popularity
    rows = round(share * len(vectors))
    cached = serving_table(vectors, popularity.order, popularity.counts, device, rows)
    ours = {"look-ahead cache": _scorer(model, cached, rows)}
    peers = {"resident table": _scorer(model, Table(vectors.to(device, copy=True)), 0)}
    if device.type == "cpu":
        ours["projected keys"] = _scorer(model, Table(vectors), rows)
        peers["plain memory-mapping"] = _scorer(model, Table(vectors), 0)

    def check(scores: dict[str, Any]) -> None:
        for name, theirs in scores.items():
            require_agreement(name, theirs, scores["resident table"], TOLERANCE)

    with closing(cached):
        runners = {name: partial(serve, scorer) for name, scorer in (ours | peers).items()}
        seconds = take_turns(runners, batches, rounds, check)
    for cache, peer in product(ours, peers):
        yield {
            "case": f"serving {len(vectors):,} items, {share:.0%} cache",
            "cache": cache,
            "peer": peer,
            "speedup": seconds[peer] / seconds[cache],
            "ours_qps": len(batches[0]) / seconds[cache],
            "peer_qps": len(batches[0]) / seconds[peer],
        }
    stats = cached.stats()
    yield {
        "case": "serving, through the look-ahead cache",
        "hit_rate": stats.hits / (stats.hits + stats.misses),
    }


def _scorer(model: Model, table: Table, hot_keys: int | None = None) -> Scorer:
    """On a CPU, it keeps the projected keys of at most `hot_keys` items."""
    popularity = Popularity(model.popularity.counts, model.popularity.order[:hot_keys])
    stages = model.stages._replace(retriever=model.stages.retriever._replace(popularity=popularity))
    return Scorer(model.network.to(table.device).eval(), table, stages)


def _compute_seconds(scorer: Scorer, batch: list[Query]) -> float:
    prepared, start = scorer.prepare(batch), time.perf_counter()
    scorer.compute(prepared)
    scorer.release(prepared)
    return time.perf_counter() - start


def _distinct_rows(batch: list[Query]) -> np.ndarray:
    candidates = [query.candidates for query in batch if query.candidates is not None]
    return np.unique(np.concatenate([query.history.items for query in batch] + candidates))
