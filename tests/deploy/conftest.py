import random
import shutil

import pytest

from tests.servers import server_process, serving


@pytest.fixture(scope="session")
def cached_server(shop, tmp_path_factory):
    """A real `jagrank serve`, with an embedding cache that is smaller than the catalogue."""
    folder = shutil.copytree(shop / "model", tmp_path_factory.mktemp("served") / "model")
    with server_process("serve", folder, "--cache-rows", 300) as client:
        yield client


@pytest.fixture(scope="module")
def counting_server(search, tmp_path_factory):
    """A version with live counters, whose labels land on items at random."""
    choose, items = random.Random(0), [f"product-{n}" for n in range(1_500)]
    shown = [
        {"id": n, "user": f"u{n}", "items": choose.sample(items, 8), "search": "tent"} for n in range(400)
    ]
    clicks = [{"user": one["user"], "item": one["items"][0], "impression": one["id"]} for one in shown]
    with serving(search / "model", store=str(tmp_path_factory.mktemp("counted") / "store.db")) as client:
        client.post("/v1/impressions", json={"impressions": shown}).raise_for_status()
        client.post("/v1/events", json={"events": clicks}).raise_for_status()
        client.rank(candidates=items, features={"price": [20] * len(items)}).raise_for_status()
        yield client
