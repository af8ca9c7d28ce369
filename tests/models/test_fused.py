from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

from jagrank.models.embeddings.grown import GrownTable
from jagrank.models.embeddings.table import CHUNK_ROWS, Table
from jagrank.models.events import NO_TIME
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.history import Events
from jagrank.models.networks.settings import Settings
from jagrank.models.scoring.batch import Query
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.fused import item_keys
from jagrank.models.scoring.fused.forward import FusedForward
from jagrank.models.scoring.fused.history_cache import HistoryCache
from jagrank.models.scoring.fused.products import PRECISIONS
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.scoring.shortlist import Shortlister
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.neighbours import Neighbours
from jagrank.models.signals.popularity import Popularity
from jagrank.models.signals.retriever import Blend, Retriever

ITEMS = 400


def scorers(history_bytes=0, precision="float32", **shape):
    """The fused one and PyTorch's, on weights that are all far from their first values."""
    torch.manual_seed(0)
    network = build_network(Settings(actions=tuple("abc"), predicted=tuple("abc"), **shape)).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * min(1, 128 / shape.get("width", 64)) * torch.randn_like(parameter)
    table, nothing = Table(0.3 * torch.randn(ITEMS, shape.get("width", 64))), np.zeros(ITEMS, np.float32)
    stages = Stages.blended(
        Retriever(Popularity(nothing), np.ones(3), Neighbours.none(ITEMS), nothing, Blend()), tuple("abc")
    )
    fused, plain = (
        Scorer(network, table, stages, history_bytes, precision=precision),
        Scorer(network, table, stages),
    )
    plain.forward = Forward(network)
    assert isinstance(fused.forward, FusedForward)
    return fused, plain


def history(random, length):
    times = np.where(random.random(length) < 0.1, NO_TIME, (4 ** random.integers(9, size=length)).cumsum())
    return Events(random.integers(ITEMS, size=length), random.integers(4, size=length), times)


def assert_agree(fused, plain, queries):
    for found, expected in zip(fused.score(queries), plain.score(queries), strict=True):
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4, rtol=0)
        np.testing.assert_allclose(found.actions, expected.actions, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "shape",
    [
        {"layers": 1, "width": 128},
        {},
        {"width": 256, "heads": 8, "layers": 3},
        {"heads": 1, "layers": 1},
        {"width": 250, "heads": 1},
        {"width": 18, "heads": 3},
        {"arch": "hstu"},
        {"arch": "hstu", "width": 21, "heads": 3, "layers": 3},
    ],
)
def test_the_fused_kernels_give_pytorch_s_scores(shape):
    random, lengths = np.random.default_rng(0), [*range(1, 27), 63, 64, 65, 127, 128, 129, 300, 512]
    sizes = [0, 1, 7, 8, 9, 24, 25, 100, ITEMS]
    queries = [
        Query(
            history(random, n),
            random.permutation(ITEMS)[: sizes[n % len(sizes)]],
            10**n if n < 10 else NO_TIME,
        )
        for n in lengths
    ]
    fused, plain = scorers(1 << 24, **shape)
    for _ in "cold", "cached":
        assert_agree(fused, plain, queries)


@pytest.mark.parametrize(  # each pair of a precision and an architecture takes long to compile
    ("precision", "shape"),
    [
        ("int8", {}),
        ("int8", {"width": 250, "heads": 1}),
        ("bfloat16", {"arch": "hstu", "width": 250, "heads": 1}),
        ("bfloat16", {"arch": "hstu", "width": 21, "heads": 3}),
    ],
)
def test_a_reduced_precision_is_close_and_does_not_depend_on_the_cache_or_the_batch(precision, shape):
    if precision not in PRECISIONS:
        pytest.skip("this CPU lacks the instruction")
    (fused, plain), random = scorers(1 << 24, precision, **shape), np.random.default_rng(0)
    queries = [Query(history(random, n), random.permutation(ITEMS)[:n]) for n in (1, 2, 17, 65, 129, 300)]
    found, expected = (np.concatenate([x.scores for x in scorer.score(queries)]) for scorer in (fused, plain))
    # Each keeps 8 bits of a number. For int8, that is of the largest beside it.
    assert 1e-4 < np.std(found - expected) / np.std(expected) < {"bfloat16": 0.01, "int8": 0.04}[precision]
    np.testing.assert_array_equal(np.concatenate([fused.score([x])[0].scores for x in queries]), found)


@pytest.mark.skipif("int8" not in PRECISIONS, reason="this CPU lacks the instruction")
def test_a_scan_of_byte_rows_draws_nearly_the_exact_shortlist_of_trained_and_new_items(monkeypatch):
    monkeypatch.setattr("jagrank.models.scoring.shortlist.LARGE_CATALOGUE", 0)
    torch.manual_seed(0)
    size, users = 2 * CHUNK_ROWS + 5_000, torch.randn(30, 22)
    prior = torch.randn(size).numpy()
    stages = Stages.blended(
        Retriever(Popularity(0 * prior), np.ones(0), Neighbours.none(size), prior, Blend())
    )
    table = GrownTable(Table(torch.randn(size, 22) * torch.rand(size, 1)))
    table.write(size + np.arange(3), np.ones((3, 22), np.float32))
    queries = [Query(history(np.random.default_rng(0), 1), None, shortlist=100)] * 30
    drawn = (Shortlister(in_bytes).complete(queries, users, table, stages) for in_bytes in (True, False))
    pairs = [(found.candidates, exact.candidates) for found, exact in zip(*drawn, strict=True)]
    assert 0.98 < np.mean([np.isin(found, exact).mean() for found, exact in pairs]) < 1


def test_hstu_s_cache_tells_apart_times_whose_gaps_share_a_bucket():
    (fused, plain), events = scorers(1 << 20, arch="hstu"), history(np.random.default_rng(0), 20)
    for step in 64, 127:
        assert_agree(fused, plain, [Query(events._replace(times=step * np.arange(20)), np.arange(9))])


def test_a_returning_user_is_encoded_from_their_last_whole_page():
    (fused, plain), events = scorers(history_bytes=1 << 20), history(np.random.default_rng(0), 100)
    for length, reused in (30, 0), (31, 24), (32, 24), (33, 32), (100, 32), (96, 88), (5, 0):
        before = fused.forward.history_stats()
        assert_agree(fused, plain, [Query(events.take(slice(length)), np.arange(20))])
        after = fused.forward.history_stats()
        assert (after.hits - before.hits, after.misses - before.misses) == (reused, length - reused)


def test_a_few_histories_with_many_candidates_are_shared_out_among_threads():
    random = np.random.default_rng(0)
    assert_agree(*scorers(), [Query(history(random, 70), random.integers(ITEMS, size=1_001))])


@pytest.mark.parametrize("history_bytes", [0, 70_000, 1 << 24])
def test_batches_side_by_side_give_the_scores_of_one_at_a_time(history_bytes):
    (fused, plain), random = scorers(history_bytes), np.random.default_rng(0)
    users, threads = [history(random, length) for length in range(5, 200, 13)], torch.get_num_threads()
    queries = [
        Query(users[n].take(slice(random.integers(1, 200))), np.arange(9))
        for n in random.integers(15, size=600)
    ]
    fused.token_budget = 300
    torch.set_num_threads(4)
    try:
        found = [found.scores for found in fused.score_all(queries)]
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(found, [found.scores for found in plain.score_all(queries)], atol=1e-4, rtol=0)


def test_pages_of_a_running_or_failed_batch_are_neither_read_nor_evicted():
    cache, features, offsets = HistoryCache(3 * 200, (1,)), np.zeros((2, 17), np.int64), np.array([0, 17])
    first, second = ((np.full(17, item), features, offsets) for item in (1, 2))
    with suppress(ZeroDivisionError), cache.pages_for(*first) as running:
        with cache.pages_for(*first) as same, cache.pages_for(*second) as other:
            assert (same.found[0], *same.slots) == (0, -1, -1)
            assert sorted([*running.slots, *other.slots]) == [-1, 0, 1, 2]
        raise ZeroDivisionError
    for found in 0, 2:
        with cache.pages_for(*first) as again:
            assert again.found[0] == found


def test_histories_that_just_fit_are_all_kept():
    (fused, _), random = scorers(history_bytes=1 << 20), np.random.default_rng(0)
    users = [Query(history(random, 97), np.arange(1)) for _ in range(10)]  # 120 of the 125 pages
    for user in users * 2:
        fused.score([user])
    assert fused.forward.history_stats().hits == 10 * 96


@pytest.mark.parametrize("history_bytes", [70_000, 400_000, 1 << 24])
def test_the_cache_is_never_stale_and_keeps_its_bound(history_bytes):
    """Users grow, lose old events, repeat within a batch, and fork from each other by one changed field."""
    (fused, plain), random = scorers(history_bytes), np.random.default_rng(1)
    users = [history(random, length) for length in (3, 16, 40, 90)]
    for _ in range(60):
        user, change = random.integers(len(users)), random.integers(5)
        events = Events(*map(np.copy, users[user]))
        if change < 3:
            events[change][random.integers(len(events.items))] = random.integers(4)
            users.append(events)
        elif change == 3:
            users[user] = Events(*map(np.concatenate, zip(events, history(random, 5), strict=True)))
        elif len(events.items) > 8:
            users[user] = events.take(slice(8, None))
        chosen = [user, -1, *random.integers(len(users), size=3)]
        assert_agree(fused, plain, [Query(users[index], np.arange(9)) for index in chosen])
    stats = fused.forward.history_stats()
    assert stats.hits > 0 and 0 < stats.size_bytes <= history_bytes


@pytest.mark.parametrize("hot_rows", [0, 50, ITEMS])
def test_one_layer_scores_hot_cold_and_changed_items_as_pytorch_does(hot_rows, monkeypatch):
    monkeypatch.setattr(item_keys, "HOT_BYTES", 4 * 64 * hot_rows)
    (fused, plain), random = scorers(1 << 20, layers=1), np.random.default_rng(0)
    queries = [Query(history(random, length), np.arange(9)) for length in (1, 33, 200)]
    assert_agree(fused, plain, queries)
    fused.table = plain.table = GrownTable(fused.table)
    queries[1].history.items[::3] = ITEMS + 1
    for _ in range(2):
        fused.table.write(ITEMS + np.arange(2), random.normal(size=(2, 64)))
        assert_agree(fused, plain, queries)
    assert fused.forward.history_stats().size_bytes == 0
