"""Scoring batches with a default version, head and all, beside padded flash attention and beside the CPU.

The version is trained on a simulated shop, so no data is needed. All sides share the packing and the head.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from jagrank.models import Ranker
from jagrank.models.networks.history import Events
from jagrank.models.networks.network import Network
from jagrank.models.scoring.batch import JaggedBatch, Query
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import TrainOptions
from jagrank.models.transfers import download, upload
from jagrank.service.commands.shop import shoppers

from . import Row
from .datasets import log_of
from .padded import Padded, inputs_of
from .timing import compare

CANDIDATES, MEDIAN_HISTORY = 100, 70
_SHOPPERS = 5_000  # about 100,000 events, for which the defaults choose the same size as for MovieLens
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2, "float16": 1e-2}  # of the largest score


def run(device: torch.device, quick: bool = False) -> Iterator[Row]:
    log = log_of(list(shoppers(300 if quick else _SHOPPERS)))
    with tempfile.TemporaryDirectory() as folder:
        train(Data(log), Path(folder), TrainOptions(epochs=1 if quick else 4, device=str(device)))
        yield from race_version(Path(folder), device, quick)


def race_version(folder: Path, device: torch.device, quick: bool) -> Iterator[Row]:
    def scorer(on: torch.device | str = device, **options: object) -> Scorer:
        return Ranker.load(folder, device=on, **options).scorer

    version, random = Ranker.load(folder, device="cpu"), np.random.default_rng(0)
    shape = f"width {version.settings.width}, {version.settings.layers} layers, {version.report['head']} head"
    eager = scorer()
    eager.forward = Forward(eager.network)
    for precision in _TOLERANCES if device.type == "cuda" else ["float32"]:
        ours, cached = scorer(precision=precision), scorer(precision=precision, history_cache_mb=256)
        padded = scorer()
        padded.forward = _Padded(padded.network, padded.table.vectors, getattr(torch, precision))
        peers = {"padded flash": padded, "eager float32": eager, "cpu float32": version.scorer}
        race = partial(compare, device=device, quick=quick, tolerance=_TOLERANCES[precision])
        for size in (3,) if quick else (1, 32, 512):
            queries = [_query(random, version) for _ in range(size)]
            case, own = f"{shape}: batch of {size}, {precision}", partial(_scores, ours, queries)
            yield from race(case, own, {name: partial(_scores, x, queries) for name, x in peers.items()})
            yield from race(f"{case}, returning users", partial(_scores, cached, queries), {"uncached": own})


def _query(random: np.random.Generator, version: Ranker) -> Query:
    length = int(np.clip(random.lognormal(np.log(MEDIAN_HISTORY)), 1, version.settings.max_history))
    rows = partial(random.integers, len(version.scorer.table))
    events = Events(
        rows(size=length), np.zeros(length, np.int64), random.integers(10**4, size=length).cumsum()
    )
    return Query(events, rows(size=CANDIDATES))


def _scores(scorer: Scorer, queries: list[Query]) -> np.ndarray:
    return np.concatenate([found.scores for found in scorer.score(queries)])


class _Padded(Forward):
    def __init__(self, network: Network, rows: Tensor, dtype: torch.dtype) -> None:
        super().__init__(network)
        self._module = Padded(network, rows, dtype, as_complex=True)

    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        sent = (upload(rows.device, x) for x in inputs_of(batch))
        return download(self._module(*sent).flatten(0, 1).float())
