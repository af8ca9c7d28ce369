"""A whole training run, with and without the cache."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from jagrank.models.embeddings import placement
from jagrank.models.embeddings.pipeline import PipelinedTable
from jagrank.models.errors import InputError
from jagrank.models.logs.event_log import EventLog
from jagrank.models.storage.arrays import map_arrays
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import TrainOptions
from tests.embeddings.engines import delaying

USERS, LENGTH, ITEMS = 100, 140, 12_000


def wide_log():
    """More items than the smallest cache holds, and a few that come again and again."""
    rng, events = np.random.default_rng(0), USERS * LENGTH
    items = rng.permutation(np.concatenate([np.arange(ITEMS), rng.integers(50, size=events - ITEMS)]))
    user_ids, item_ids = (list(map(str, range(count))) for count in (USERS, ITEMS))
    offsets, columns = np.arange(USERS + 1) * LENGTH, {"time": None}
    return EventLog(
        user_ids, item_ids, [], offsets, items, np.zeros_like(items), np.arange(events), columns, 0
    )


def train_both_ways(tmp_path, monkeypatch, device):
    """The folders of two versions: from the smallest cache, and from none."""
    tables, log = [], wide_log()

    def delayed_table(*arguments):
        tables.append(PipelinedTable(*arguments, delaying(0)))
        return tables[-1]

    monkeypatch.setattr(placement, "PipelinedTable", delayed_table)
    options = TrainOptions(epochs=1, max_history=16, split="none", device=device)
    with pytest.raises(InputError, match="too small") as refusal:
        train(Data(log), tmp_path, replace(options, cache_rows=100))
    smallest = int(re.findall(r"--cache-rows (\d+)", str(refusal.value))[0])

    plain, _ = train(Data(log), tmp_path, options)
    cached, _ = train(Data(log), tmp_path, replace(options, cache_rows=smallest))
    assert tables[0].stats().evictions > 1_000
    return tmp_path / str(cached), tmp_path / str(plain)


def test_the_smallest_cache_trains_the_same_model_bit_for_bit(tmp_path, monkeypatch):
    cached, plain = train_both_ways(tmp_path, monkeypatch, "cpu")
    for name in "items.safetensors", "network.safetensors", "settings.json":
        assert (cached / name).read_bytes() == (plain / name).read_bytes()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_it_trains_the_same_items_but_for_the_order_of_sums(tmp_path, monkeypatch):
    folders = train_both_ways(tmp_path, monkeypatch, "cuda")
    cached, plain = (map_arrays(folder / "items.safetensors")["vectors"] for folder in folders)
    # A lost update would move its row by about the row's own size.
    assert np.quantile(np.abs(cached - plain).max(1), 0.999) < 0.1 * plain.std()
