import numpy as np
import pytest

from benchmarks.cache.policies import belady_copies, lru_copies, our_copies, static_copies
from benchmarks.cache.streams import SHARES, DriftingZipf, Stream, online_retail
from jagrank.models.embeddings.planner import NONE, Planner

NO_ROWS = np.empty(0, np.int64)


def misses(planner, rows):
    return planner.plan(np.array(rows), NO_ROWS, planner.batches).missing.tolist()


@pytest.mark.parametrize("admit_all", [False, True])
@pytest.mark.parametrize("capacity", [1, 5, 40, 200])
def test_plans_keep_a_mirror_of_the_slots_right_and_spare_held_rows(capacity, admit_all):
    rng, planner = np.random.default_rng(capacity), Planner(200, capacity, admit_all=admit_all)
    mirror, before = np.full(capacity, NONE), NO_ROWS
    for batch in range(300):
        rows, upcoming = np.unique(rng.zipf(1.1, rng.integers(15)) % 200), rng.integers(200, size=4)
        plan = planner.plan(rows, upcoming, batch - 1)
        assert sorted(plan.missing) == np.setdiff1d(rows, mirror).tolist()
        assert plan.evicted.tolist() == mirror[plan.filled].tolist()
        assert not np.isin(plan.evicted, np.concatenate([rows, upcoming, before])).any()

        mirror[plan.filled] = plan.missing[: len(plan.filled)]
        found, before = mirror[plan.slots], rows
        found[plan.passing] = plan.missing[len(plan.filled) :]
        assert found.tolist() == rows.tolist()
    cached, slots = planner.contents()
    assert cached.tolist() == mirror[slots].tolist() == sorted(mirror[mirror != NONE])


def test_a_sweep_of_cold_rows_does_not_flush_hot_ones():
    planner = Planner(1000, 10)
    planner.warm(np.arange(1000), np.where(np.arange(1000) < 10, 20, 0))
    for start in range(100, 400, 10):
        misses(planner, range(start, start + 10))
    assert misses(planner, range(10)) == []


def test_slots_that_the_warm_start_leaves_empty_fill_later():
    planner = Planner(100, 4)
    planner.warm(np.array([7, 9]), np.zeros(100))
    assert [misses(planner, [1, 2, 7, 9]) for _ in range(2)] == [[1, 2], []]


def test_old_favourites_fade_however_long_they_ruled():
    planner = Planner(10, 1)
    for _ in range(6000):  # long enough to overflow float32, were heats not rescaled
        misses(planner, [0])
    assert [misses(planner, [1]) for _ in range(50)][::49] == [[1], []]


@pytest.mark.parametrize("row", [-1, 10])
def test_a_row_outside_the_table_is_refused(row):
    planner, rows = Planner(10, 4), np.array([3, row])
    for arguments in (rows, NO_ROWS), (NO_ROWS, rows):
        with pytest.raises(IndexError, match="table of 10"):
            planner.plan(*arguments, 0)


@pytest.mark.parametrize("source", ["zipf", "retail"])
def test_it_copies_no_more_than_lru_or_a_static_cache(source, request):
    if source == "retail":
        request.getfixturevalue("public_data")
    stream = online_retail() if source == "retail" else DriftingZipf(100_000).stream(256)
    assert stream, "online-retail is not in JAGRANK_DATA_DIR"
    for capacity in map(stream.capacity, SHARES):
        better_peer = min(lru_copies(stream, capacity), static_copies(stream, capacity))
        assert belady_copies(stream, capacity) <= our_copies(stream, capacity) <= better_peer


def test_the_peers_copy_what_the_textbook_says():
    # The usual page reference string, whose first three pages are cached from the start.
    pages = [2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1]
    stream = Stream("pages", np.zeros(8), np.array([1, 0, 7]), [np.array([page]) for page in pages])
    assert lru_copies(stream, 3) == 12 - 3
    assert static_copies(stream, 3) == 8
    assert belady_copies(stream, 3) == 9 - 3 - 1  # page 4 passes the cache by, which saves a copy
