import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from jagrank.models.embeddings.cache import CachedTable
from jagrank.models.embeddings.engines import engine_for
from jagrank.models.embeddings.table import CacheStats, Table
from jagrank.models.events import NO_TIME
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.history import Events
from jagrank.models.networks.settings import Settings
from jagrank.models.scoring.batch import Query
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.neighbours import Neighbours
from jagrank.models.signals.popularity import Popularity
from jagrank.models.signals.retriever import Blend, Retriever
from tests.embeddings.engines import delaying, with_hook

pytestmark = pytest.mark.gpu

ITEMS, WIDTH = 300, 32
VECTORS = torch.randn(ITEMS, WIDTH, generator=torch.Generator().manual_seed(0))
COUNTS = ITEMS // np.arange(1, ITEMS + 1)


@pytest.fixture
def cached(device):
    """Makes tables whose cache starts with the rows from 0 up."""
    tables = []

    def make(capacity, engine=engine_for, counts=COUNTS):
        tables.append(CachedTable(VECTORS, np.arange(ITEMS), counts, device, capacity, engine))
        return tables[-1]

    yield make
    for table in tables:
        table.close()


def gives(lease, rows):
    return torch.equal(lease.gather().cpu(), VECTORS[rows])


def misses_of(table, rows):
    """Run one batch, and check its rows."""
    before, lease = table.stats().misses, table.lease(np.array(rows))
    assert gives(lease, rows)
    lease.release()
    return table.stats().misses - before


def random_query(rng):
    items = rng.zipf(1.2, rng.integers(1, 12)) % ITEMS
    history = Events(items, np.zeros_like(items), np.full_like(items, NO_TIME))
    return Query(history, None if rng.random() < 0.1 else rng.permutation(ITEMS)[:10], shortlist=20)


@pytest.mark.parametrize("capacity", [1, 7, 60, 150, ITEMS + 1])
def test_scores_equal_uncached_scores_whatever_the_delays(cached, device, capacity):
    rng = np.random.default_rng(capacity)
    batches = [[random_query(rng) for _ in range(3)] for _ in range(30)]
    network = build_network(Settings(width=WIDTH, layers=2)).to(device).eval()
    stages = Stages.blended(
        Retriever(
            Popularity(COUNTS), np.empty(0), Neighbours.none(ITEMS), np.zeros(ITEMS, np.float32), Blend()
        )
    )
    plain = Scorer(network, Table(VECTORS.to(device)), stages)
    scorer = Scorer(network, cached(capacity, delaying(capacity)), stages)

    with ThreadPoolExecutor(1) as packer:
        following = packer.submit(scorer.prepare, batches[0])
        for batch, later in zip(batches, [*batches[1:], []], strict=True):
            prepared, following = following.result(), packer.submit(scorer.prepare, later)
            found = scorer.compute(prepared)
            scorer.release(prepared)
            for ours, expected in zip(found, plain.score(batch), strict=True):
                np.testing.assert_array_equal(ours.rows, expected.rows)
                np.testing.assert_array_equal(ours.scores, expected.scores)


@pytest.mark.parametrize("capacity", [1, 20, 80])
def test_leases_may_be_cancelled_and_gathered_in_any_order(cached, capacity):
    table, rng, held = cached(capacity, delaying(0), np.zeros(ITEMS)), np.random.default_rng(0), []
    for _ in range(200):
        rows = np.unique(rng.integers(100, size=rng.integers(12)))
        ticket = table.expect(rng.integers(100, size=8))
        held.append((table.lease(rows), rows))
        table.forget(ticket)
        while len(held) > rng.integers(3):
            lease, rows = held.pop(rng.integers(len(held)))
            if rng.random() < 0.7:
                assert gives(lease, rows)
            lease.release()
    assert table.stats().evictions > 20


def test_a_hit_waits_for_the_fill_of_a_cancelled_batch(cached):
    gate, rows = threading.Event(), np.array([200, 201])
    gate.set()
    table = cached(4, with_hook(gate.wait), np.zeros(ITEMS))
    gate.clear()
    table.lease(rows).release()
    lease = table.lease(rows)
    threading.Timer(0.05, gate.set).start()
    assert gives(lease, rows)
    assert table.stats().hits == 2
    assert table.stats().waited_seconds > 0


def test_rows_are_pinned_until_their_lease_is_released(cached):
    table = cached(2)
    pinned = table.lease(np.array([0, 1]))
    table.expect(np.array([200, 201]))
    assert [misses_of(table, [200, 201]) for _ in range(2)] == [2, 2]
    assert gives(pinned, [0, 1])
    pinned.release()
    assert [misses_of(table, [200, 201]) for _ in range(2)] == [2, 0]
    assert gives(pinned, [0, 1])


@pytest.mark.parametrize(("still_queued", "misses"), [(True, 0), (False, 1)])
def test_a_cold_row_stays_while_a_queued_request_names_it(cached, still_queued, misses):
    table = cached(4, counts=np.where(np.arange(ITEMS) < 3, 50, 0))
    ticket = table.expect(np.array([0]), np.array([3]))
    if not still_queued:
        table.forget(ticket)
    misses_of(table, [200])
    assert misses_of(table, [3]) == misses


def test_it_starts_warm_and_counts_its_work(cached):
    table, row_bytes = cached(10, counts=np.where(np.arange(ITEMS) < 9, 50, 0)), WIDTH * 4
    misses_of(table, [0, 1, 2, 200, 201])
    expected = CacheStats(3, 2, 1, 2 * row_bytes, 0.0, 10 * row_bytes, ITEMS * row_bytes)
    assert table.stats()._replace(waited_seconds=0.0) == expected


def test_scanning_and_reading_go_past_the_cache(cached, device):
    table = cached(10)
    chunks = [chunk for _, chunk in table.chunks()]
    assert chunks[0].device.type == device.type
    assert torch.equal(torch.cat(chunks).cpu(), VECTORS)
    assert torch.equal(table.read(np.arange(100, 200)).cpu(), VECTORS[100:200])
    assert misses_of(table, range(10)) == 0


def test_a_failed_copy_gives_no_wrong_row_and_the_cache_recovers(cached, caplog):
    failures, rows = [], np.array([200, 201])

    def fail():
        if failures:
            raise failures.pop()

    table = cached(4, with_hook(fail), np.zeros(ITEMS))
    failures.append(MemoryError())
    leases = [table.lease(rows), table.lease(rows)]
    assert all(gives(lease, rows) for lease in leases)
    assert misses_of(table, rows) == 2
    for lease in leases:
        lease.release()
    assert [misses_of(table, rows) for _ in range(2)] == [2, 0]
    assert "a copy into the embedding cache failed" in caplog.text


def test_closing_stops_the_worker_but_not_the_answers(cached):
    before = set(threading.enumerate())
    table = cached(4, delaying(0))
    lease = table.lease(np.array([1, 200]))
    table.close()
    assert set(threading.enumerate()) <= before
    assert gives(lease, [1, 200])
    assert misses_of(table, [2, 201]) == 2
