"""Scoring a batch beside padded flash attention, in each precision. The model and requests are simulated.

Speed does not depend on the weights, so nothing is trained. All sides share the packing and the head.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from jagrank.models.embeddings.table import Table
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.history import Events
from jagrank.models.networks.network import Network
from jagrank.models.networks.settings import Settings
from jagrank.models.scoring.batch import JaggedBatch, Query
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.neighbours import Neighbours
from jagrank.models.signals.popularity import Popularity
from jagrank.models.signals.retriever import Blend, Retriever
from jagrank.models.transfers import download, upload

from . import Row
from .padded import Padded, inputs_of
from .timing import compare

ITEMS, CANDIDATES, MEDIAN_HISTORY = 10_000, 100, 70
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2, "float16": 1e-2}  # of the largest score


def run(device: torch.device, quick: bool = False) -> Iterator[Row]:
    network, random = build_network(Settings()).eval(), np.random.default_rng(0)
    for parameter in network.parameters():  # some start at zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    network, nothing = network.to(device), np.zeros(ITEMS, np.float32)
    stages = Stages.blended(
        Retriever(Popularity(nothing), np.ones(0), Neighbours.none(ITEMS), nothing, Blend())
    )
    scorer = partial(Scorer, network, Table(0.3 * torch.randn(ITEMS, Settings.width, device=device)), stages)
    eager = scorer()
    eager.forward = Forward(network)
    for precision in _TOLERANCES if device.type == "cuda" else ["float32"]:
        ours, cached, padded = scorer(precision=precision), scorer(1 << 28, precision=precision), scorer()
        padded.forward = _Padded(network, padded.table.vectors, getattr(torch, precision))
        for size in (3,) if quick else (1, 32, 512):
            queries = [_query(random) for _ in range(size)]
            own, returning, *peers = (partial(_scores, x, queries) for x in (ours, cached, padded, eager))
            race = partial(compare, device=device, quick=quick, tolerance=_TOLERANCES[precision])
            case = f"simulated batch of {size}, {precision}"
            yield from race(case, own, dict(zip(("padded flash", "eager float32"), peers, strict=True)))
            yield from race(f"{case}, returning users", returning, {"uncached": own})


def _query(random: np.random.Generator) -> Query:
    length = int(np.clip(random.lognormal(np.log(MEDIAN_HISTORY)), 1, Settings.max_history))
    items, gaps = random.integers(ITEMS, size=(2, length))
    return Query(Events(items, 0 * items, gaps.cumsum()), random.integers(ITEMS, size=CANDIDATES))


def _scores(scorer: Scorer, queries: list[Query]) -> np.ndarray:
    return np.concatenate([found.scores for found in scorer.score(queries)])


class _Padded(Forward):
    def __init__(self, network: Network, rows: Tensor, dtype: torch.dtype) -> None:
        super().__init__(network)
        self._module = Padded(network, rows, dtype, as_complex=True)

    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        sent = (upload(rows.device, x) for x in inputs_of(batch))
        return download(self._module(*sent).flatten(0, 1).float())
