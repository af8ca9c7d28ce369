"""Training and serving on a GPU, from end to end. Other tests do the same on the CPU."""

import asyncio

import numpy as np
import pytest
import torch

from benchmarks.datasets import log_of
from jagrank.models import Ranker, selfcheck
from jagrank.models.networks.architectures import BUILT_IN
from jagrank.models.requests.rank import RANK
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import TrainOptions
from jagrank.service.commands.shop import shoppers
from jagrank.service.engine.scheduler import Scheduler
from tests.models.test_ranker import random_bodies

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def queries_for(ranker, count):
    return [ranker.resolve(RANK.parse(body)).query for body in random_bodies(count)]


def assert_as_on_the_cpu(ranker, queries, served):
    again = [query._replace(candidates=found.rows) for query, found in zip(queries, served, strict=True)]
    for found, expected in zip(served, selfcheck._reference_for(ranker).score_all(again), strict=True):
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("error:.* runs unfused")
@pytest.mark.parametrize("arch", BUILT_IN)
def test_an_architecture_trains_there_and_scores_as_on_the_cpu(arch, tmp_path):
    options = TrainOptions(arch, epochs=1, max_history=32, split="none", device="cuda")
    train(Data(log_of(list(shoppers(60)))), tmp_path, options)
    with Ranker.load(tmp_path, device="cuda") as ranker:
        selfcheck.check_scores(ranker)
        queries = queries_for(ranker, 20)
        assert_as_on_the_cpu(ranker, queries, ranker.scorer.score(queries))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_every_precision_passes_the_self_check(shop, precision):
    with Ranker.load(shop / "model", device="cuda", history_cache_mb=8, precision=precision) as ranker:
        selfcheck.check_scores(ranker)
        assert ranker.scorer.forward.history_stats().hits


@pytest.mark.parametrize("cache_rows", [None, 50])
def test_the_scheduler_prepares_batches_while_others_compute(shop, cache_rows):
    async def serve(scorer, queries):
        scheduler = Scheduler(lambda: None, lambda _: None)
        try:
            return await asyncio.gather(*(scheduler.submit(scorer, query).reply for query in queries))
        finally:
            scheduler.close()

    with Ranker.load(shop / "model", device="cuda", cache_rows=cache_rows, history_cache_mb=1) as ranker:
        ranker.scorer.token_budget, queries = 1_000, queries_for(ranker, 200)
        assert_as_on_the_cpu(ranker, queries, asyncio.run(serve(ranker.scorer, queries)))
