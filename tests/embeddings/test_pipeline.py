from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest
import torch

from jagrank.models.embeddings.pipeline import PipelinedTable, Windows, smallest_cache
from jagrank.models.embeddings.trainable import TrainableTable
from jagrank.models.errors import InputError
from tests.embeddings.engines import delaying, late_write_backs, random_pauses, with_hook

pytestmark = pytest.mark.gpu

ITEMS, ROWS = 120, 10
SMALLEST = smallest_cache(ITEMS, ROWS)


class Step(NamedTuple):
    rows: np.ndarray


def random_steps(count, seed=0):
    rng = np.random.default_rng(seed)
    return [Step(np.sort(rng.choice(ITEMS, ROWS, replace=False))) for _ in range(count)]


def first_state():
    return torch.rand(ITEMS, 5, generator=torch.Generator().manual_seed(0))


def train(steps, pause=lambda: None):
    """Each row's gradient depends on its batch mates, so one stale row spreads."""
    for _, working in steps:
        vectors = working.vectors()
        (vectors @ vectors.T).sin().sum().backward()
        pause()
        working.descend(vectors.grad, 0.1)


def uncached(steps, device, state=None):
    table = TrainableTable((first_state() if state is None else state).to(device, copy=True))
    train(table.steps(steps))
    return table.state.cpu()


@pytest.mark.parametrize("capacity", [SMALLEST, SMALLEST + 1, 100, ITEMS + 1])
def test_weights_equal_uncached_weights_whatever_the_delays(device, capacity):
    steps, table = random_steps(150), PipelinedTable(first_state(), device, capacity, delaying(capacity))
    train(table.steps(steps), random_pauses(1))
    assert torch.equal(table.state, uncached(steps, device))
    assert table.stats().evictions > 0 or capacity > ITEMS


@pytest.mark.parametrize(
    ("narrowed", "engine", "pause"),
    [(Windows(past=2), delaying(0), random_pauses(1)), (Windows(future=1), late_write_backs, lambda: None)],
    ids=["past", "future"],
)
def test_narrowing_a_window_by_one_step_corrupts_the_weights(device, narrowed, engine, pause):
    steps = random_steps(240)
    for windows, intact in (Windows(), True), (narrowed, False):
        table = PipelinedTable(first_state(), device, SMALLEST, engine, windows)
        train(table.steps(steps), pause)
        assert torch.equal(table.state, uncached(steps, device)) == intact


def test_the_smallest_cache_has_no_slot_to_spare(device):
    def run(capacity):
        table = PipelinedTable(first_state(), device, capacity)
        train(table.steps(steps))
        return table.state

    # The last two steps come back for rows that are still cached, which fills the future window.
    steps = [Step(np.arange(ROWS) + ROWS * block) for block in [0, 1, 2, 3, 4, 5, 0, 1]]
    assert torch.equal(run(SMALLEST), uncached(steps, device))
    with pytest.raises(InputError, match=f"at least {SMALLEST} rows"):
        run(SMALLEST - 1)


@pytest.mark.parametrize("count", [0, 1, 3, 4, 20])
def test_the_state_may_be_overwritten_between_runs(device, count):
    steps, table = random_steps(count), PipelinedTable(first_state(), device, SMALLEST)
    train(table.steps(random_steps(10, seed=1)))
    table.state.copy_(first_state() + 1)
    train(table.steps(iter(steps)))
    assert torch.equal(table.state, uncached(steps, device, first_state() + 1))


def test_stopping_early_keeps_the_updates_so_far(device):
    steps, table = random_steps(40), PipelinedTable(first_state(), device, SMALLEST, delaying(0))
    running = table.steps(steps)
    train(islice(running, 25))
    running.close()
    assert torch.equal(table.state, uncached(steps[:25], device))


def test_a_failed_copy_stops_training(device):
    failures = [OSError("the link is down")]

    def fail():
        if failures:
            raise failures.pop()

    with pytest.raises(OSError, match="the link is down"):
        train(PipelinedTable(first_state(), device, SMALLEST, with_hook(fail)).steps(random_steps(10)))


def test_every_fetched_row_is_counted_on_its_way_back_too(device):
    table = PipelinedTable(first_state(), device, SMALLEST)
    train(table.steps(random_steps(30)))
    stats = table.stats()
    assert stats.hits + stats.misses == 30 * ROWS
    assert stats.copied_bytes == 2 * stats.misses * table.state[0].nbytes
