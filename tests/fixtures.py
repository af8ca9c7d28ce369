"""Fixtures for all tests: a small simulated shop, a model trained on it, and Redis."""

import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with events.csv, items.csv and model/, whose versions 1 and 2 score differently. Read only."""
    from jagrank.models.logs.items import read_items
    from jagrank.models.logs.options import TextOptions
    from jagrank.models.logs.reader import read_log
    from jagrank.models.logs.shop import write_shop
    from jagrank.models.training.options import TrainOptions
    from jagrank.models.training.run import train

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shop"
    with FileLock(f"{folder}.lock"):
        if not (folder / "model" / "2").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            log, items = write_shop(folder, users=300)
            events, catalogue = read_log(log), read_items(items, TextOptions(), "item")
            for seed in 1, 2:
                train(events, catalogue, folder / "model", TrainOptions(epochs=2, seed=seed, max_history=32))
    return folder


@pytest.fixture
def model(shop, tmp_path):
    """A model folder of the test's own."""
    return shutil.copytree(shop / "model", tmp_path / "model")


@pytest.fixture(scope="session")
def ranker(shop):
    from jagrank.models import Ranker

    return Ranker.load(shop / "model")


@pytest.fixture
def redis_server(tmp_path):
    from tests.servers import RedisServer

    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("JAGRANK_DATA_DIR", "../shared/data"))
    if not folder.is_dir():
        pytest.skip("JAGRANK_DATA_DIR does not name the public logs")
    return folder
