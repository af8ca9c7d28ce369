from functools import partial

import numpy as np
import pytest
import torch

from jagrank.models.embeddings import placement
from jagrank.models.embeddings.placement import serving_table, training_table
from jagrank.models.errors import InputError
from jagrank.models.memory import memory_size
from tests.embeddings.test_pipeline import ITEMS, ROWS, first_state, random_steps, train, uncached

CPU = torch.device("cpu")
VECTORS = torch.arange(400.0).view(100, 4)


def serve(device, cache_rows):
    return serving_table(VECTORS, np.arange(100, dtype=np.int32), np.ones(100, np.int64), device, cache_rows)


@pytest.mark.gpu
@pytest.mark.parametrize(("cache_rows", "cached"), [(None, 0), (10, 10), (10**12, 100)])
def test_serving_has_a_cache_only_when_asked_if_the_table_fits(device, cache_rows, cached):
    table = serve(device, cache_rows)
    table.forget(table.expect(np.array([3])))
    assert torch.equal(table.lease(np.array([3, 50])).gather().cpu(), VECTORS[[3, 50]])
    assert (table.stats().cache_bytes, table.stats().table_bytes) == (cached * 16, 1600)
    table.close()


@pytest.mark.gpu
def test_a_table_too_big_to_serve_is_cached_on_a_gpu_and_mapped_on_the_cpu(device, monkeypatch):
    monkeypatch.setattr(placement, "_rows_that_fit", lambda *_: 25)
    table = serve(device, None)
    assert table.vectors.data_ptr() == VECTORS.data_ptr()
    assert table.stats().cache_bytes == (25 * 16 if device.type == "cuda" else 0)


@pytest.mark.parametrize("cache_rows", [0, -5])
def test_an_empty_serving_cache_is_refused(cache_rows):
    with pytest.raises(InputError, match="--cache-rows must be at least 1"):
        serve(CPU, cache_rows)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cache_rows", "fitting", "slots"), [(None, ITEMS, ITEMS), (None, 70, 70), (None, 5, 60), (60, ITEMS, 60)]
)
def test_training_is_the_same_wherever_the_table_is(
    device, tmp_path, monkeypatch, cache_rows, fitting, slots
):
    monkeypatch.setattr(placement, "_rows_that_fit", lambda *_: fitting)
    steps = random_steps(20)
    with training_table(ITEMS, 4, device, cache_rows, ROWS, tmp_path) as table:
        assert torch.equal(table.state.cpu(), torch.zeros(ITEMS, 5))
        assert [len(working.store) for _, working in table.steps(steps[:1])] == [slots]
        table.state.copy_(first_state())
        train(table.steps(steps))
        assert torch.equal(table.state.cpu(), uncached(steps, device))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("items", "needed"), [(1000, 60), (45, 45)])
def test_a_small_training_cache_is_refused_with_the_size_it_needs(tmp_path, items, needed):
    refusal = pytest.raises(InputError, match=f"--cache-rows {needed} or more")
    with refusal, training_table(items, 4, CPU, needed - 1, 10, tmp_path):
        pass


def test_a_missing_scratch_folder_is_named(tmp_path):
    refusal = pytest.raises(InputError, match=r"scratch file .* in .*absent")
    with refusal, training_table(100, 4, CPU, 60, 10, tmp_path / "absent"):
        pass


def test_a_container_limit_bounds_what_fits(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("2800\n")
    monkeypatch.setattr(placement, "memory_size", partial(memory_size, tmp_path))
    with training_table(ITEMS, 4, CPU, None, ROWS, tmp_path) as table:
        assert table.stats().cache_bytes == 1400
