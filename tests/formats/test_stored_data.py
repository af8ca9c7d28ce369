"""Data as each format version wrote it. These files are never regenerated: a new format adds its own."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from jagrank.models import Ranker
from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pins
from jagrank.models.stores.store import Event

HERE = Path(__file__).parent
EVENTS = [
    Event("old", None, None),
    Event("é", "4.5", 1_700_000_000.5, "click-1"),
    Event("007", None, 1_700_000_000.5),
]


@pytest.mark.parametrize(
    "sample",
    [
        "model-1",
        "model-2",
        "model-2-impressions",
        "model-3",
        "model-4",
        "model-4-impressions",
        "model-5",
        "model-5-search",
    ],
)
def test_a_model_ranks_as_it_did(sample):
    ranker = Ranker.load(HERE / sample)
    for case in json.loads((HERE / f"{sample}.json").read_bytes()):
        ranker.add_items(case.get("stored", []))
        found, expected = ranker.rank(**case["request"]).to_dict()["items"], case["items"]
        assert found == [
            {key: pytest.approx(value, abs=1e-4) for key, value in item.items()} for item in expected
        ]


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store_of_format_1_opens_whole_and_takes_more(kind, tmp_path, request):
    if kind == "sqlite":
        with closing(sqlite3.connect(location := str(tmp_path / "store.db"))) as database:
            database.executescript((HERE / "store-1.sql").read_text(encoding="utf-8"))
    else:
        with redis.Redis.from_url(location := request.getfixturevalue("redis_server").url) as client:
            for command in json.loads((HERE / "store-1.redis.json").read_bytes()):
                client.execute_command(*command)
    with closing(open_store(location, tmp_path)) as store:
        assert (store.history("a/b"), Pins(store, HERE / "model-1").read().version) == (EVENTS, 1)
        stored = store.history("a/b")
        assert store.append([("a/b", stored[1]), ("a/b", stored[2]._replace(item="tied"))]) == 1
        assert [event.item for event in store.history("a/b")] == ["old", "é", "007", "tied"]
