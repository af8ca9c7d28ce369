"""A whole training run, with and without the cache."""

import re
from dataclasses import replace

import numpy as np
import pytest

from jagrank.models.embeddings import placement
from jagrank.models.embeddings.pipeline import PipelinedTable
from jagrank.models.errors import InputError
from jagrank.models.logs.event_log import EventLog
from jagrank.models.training.next_item.run import train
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


def test_the_smallest_cache_trains_the_same_model_bit_for_bit(tmp_path, monkeypatch):
    tables, log = [], wide_log()

    def delayed_table(*arguments):
        tables.append(PipelinedTable(*arguments, delaying(0)))
        return tables[-1]

    monkeypatch.setattr(placement, "PipelinedTable", delayed_table)
    options = TrainOptions(epochs=1, max_history=16, split="none", device="cpu")
    with pytest.raises(InputError, match="too small") as refusal:
        train(log, None, tmp_path, replace(options, cache_rows=100))
    smallest = int(re.findall(r"--cache-rows (\d+)", str(refusal.value))[0])

    plain, _ = train(log, None, tmp_path, options)
    cached, _ = train(log, None, tmp_path, replace(options, cache_rows=smallest))
    assert tables[0].stats().evictions > 1_000
    for name in "items.safetensors", "network.safetensors", "settings.json":
        assert (tmp_path / str(cached) / name).read_bytes() == (tmp_path / str(plain) / name).read_bytes()
