"""Warming a version up, and checking that it computes rightly on this machine."""

import numpy as np
import torch

from ..kernels import Jagged, jagged_attention
from .catalogue.columns import compile_rules
from .catalogue.vocabulary import texts_at
from .embeddings.table import Table
from .errors import InputError
from .networks.architectures import build_network
from .networks.history import Events
from .ranker import Ranker
from .requests.rank import RANK
from .scoring.batch import Query
from .scoring.forward import Forward
from .scoring.scorer import Scorer, Scores

_TOLERANCE = 1e-4
# Shares of the network's largest output: more than rounding moves it, and far less than a wrong kernel does.
_REDUCED_TOLERANCES = {"float16": 0.01, "bfloat16": 0.05, "int8": 0.1}


def check_kernels(device: torch.device) -> None:
    q, k, v = torch.randn(3, 140, 2, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    lengths = [1, 0, 130, 9]
    # No kernel takes float64, so the first goes to the plain reference.
    expected, found = (
        jagged_attention(*(Jagged.from_lengths(x.to(where), lengths) for x in (q, k, v)), causal=True).values
        for where in (q, torch.empty(0, device=device))
    )
    if not (error := (found.cpu() - expected).abs().max().item()) < _TOLERANCE:
        raise InputError(
            f"attention on {device} differs from its reference by {error:.2g}; try another --device"
        )


def check_scores(ranker: Ranker) -> None:
    """Runs every kind of query, as it will be served, and then with no GPU, cache or fused kernel."""
    scorer = ranker.scorer
    rows = ranker.model.popularity.order[: ranker.settings.max_history].astype(np.int64)
    history = Events(rows, np.zeros_like(rows), 60 * np.arange(len(rows)))
    queries = [Query(history, rows), Query(history.take(slice(0)), rows), Query(history.take(slice(1)), None)]
    try:
        served = scorer.score(queries) + scorer.score(queries[:1])  # alone, it takes another path
        queries.append(queries[0])
        again = _reference_for(ranker).score(
            [q._replace(candidates=found.rows) for q, found in zip(queries, served, strict=True)]
        )
    except FloatingPointError as error:
        raise InputError(f"version {ranker.version} will not serve: {error}") from error
    for found, expected in zip(served, again, strict=True):
        if not _agree(found, expected, scorer.precision):
            raise InputError(
                f"version {ranker.version} scores differently through its caches or fused kernels"
            )
    known = texts_at(ranker.model.vocabulary.ids, rows[:1])
    compile_rules()
    for candidates in ["?", *known, *known], None:
        job = ranker.resolve(
            RANK.parse({"history": [{"item": "?", "action": "?"}, *known], "candidates": candidates})
        )
        ranker.answer_as_json(job, scorer.score([job.query])[0])
    if ranker.counters:
        ranker.counters.compile()
    if features := scorer.stages.features:
        features.note_arrival(features.coded({}, 0))


def _agree(found: Scores, expected: Scores, precision: str) -> bool:
    if precision == "float32" or found.signals is None or expected.signals is None:
        return np.allclose(found.scores, expected.scores, rtol=_TOLERANCE, atol=_TOLERANCE)
    ours, theirs = found.signals[:, :2], expected.signals[:, :2]  # in a score, a head could hide a fault
    return np.allclose(ours, theirs, 0, _REDUCED_TOLERANCES[precision] * np.abs(theirs).max(initial=1))


def _reference_for(ranker: Ranker) -> Scorer:
    """In float32 on the CPU, so that a faulty GPU cannot vouch for itself."""
    scorer, network = ranker.scorer, ranker.scorer.network
    if scorer.table.device.type != "cpu":
        network = build_network(ranker.settings).eval()
        network.load_state_dict(scorer.network.state_dict())
    plain = Scorer(network, Table(ranker.model.vectors), scorer.stages)
    plain.forward = Forward(network, bool(scorer.stages.retriever.blend.term))
    return plain
