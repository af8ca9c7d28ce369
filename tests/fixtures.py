"""Fixtures for all tests: a small simulated shop and news site, models trained on them, and Redis."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

NEWS_FLAGS = {
    "label": "clicked",
    "slate_col": "impression_id",
    "position_col": "position",
    "context": "device",
}


def built_once(tmp_path_factory, name, build):
    """A folder that all workers share. `build(folder)` fills it.

    Runs that name the same JAGRANK_FIXTURES share it too.
    """
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = Path(os.environ.get("JAGRANK_FIXTURES", base), name)
    with FileLock(f"{folder}.lock"):
        if not (built := Path(f"{folder}.built")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            built.touch()
    return folder


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with events.csv, items.csv and model/, whose versions 1 and 2 score differently. Read only."""
    from benchmarks.datasets import log_of
    from jagrank.models.logs.values.features import item_file
    from jagrank.models.tasks.choosing import train
    from jagrank.models.tasks.data import Data
    from jagrank.models.training.options import TrainOptions
    from jagrank.service.commands.shop import ITEMS, shoppers, write_shop

    def build(folder):
        write_shop(folder, users=300)
        # Not through the log reader: a bare GPU host has no DuckDB.
        events, (ids, names, *_) = log_of(list(shoppers(300))), map(list, zip(*ITEMS, strict=True))
        catalogue = item_file(ids, names, [{"department": item[2], "style": item[3]} for item in ITEMS])
        for seed in 1, 2:
            train(
                Data(events, catalogue), folder / "model", TrainOptions(epochs=2, seed=seed, max_history=32)
            )

    return built_once(tmp_path_factory, "shop", build)


@pytest.fixture(scope="session")
def news(tmp_path_factory):
    """The same for an impression log: impressions.csv, articles.csv, readers.csv and model/."""
    from jagrank.models import train
    from jagrank.service.commands.news import write_news

    def build(folder):
        log, articles, readers = write_news(folder, readers=200, days=3)
        for seed in 1, 2:
            train(log, folder / "model", articles, users=readers, seed=seed, progress=False, **NEWS_FLAGS)

    return built_once(tmp_path_factory, "news", build)


@pytest.fixture(scope="session")
def search(tmp_path_factory):
    """A shop's searches.csv and products.csv, the part later.csv, and model/, which learned from the rest."""
    from jagrank.models import train
    from jagrank.service.commands.shop_search import COLUMNS, SearchShop, write_search_log

    def build(folder):
        log, products = write_search_log(folder, SearchShop(100), 100, 1_400)
        header, *rows = log.read_text().splitlines(keepends=True)
        for name, part in ("earlier", rows[: -120 * 16]), ("later", rows[-120 * 16 :]):
            (folder / f"{name}.csv").write_text("".join([header, *part]))
        train(folder / "earlier.csv", folder / "model", products, epochs=3, progress=False, **COLUMNS).close()

    return built_once(tmp_path_factory, "search", build)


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


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    """Where an empty store of each kind is."""
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return str(tmp_path / "store.db")


@pytest.fixture
def store(location, tmp_path):
    from jagrank.models.stores import open_store

    with closing(open_store(location, tmp_path)) as store:
        yield store


@pytest.fixture(scope="session")
def public_data():
    """The folder of the public logs. Once it is named, a log that is missing fails its test."""
    if not (folder := os.environ.get("JAGRANK_DATA_DIR")):
        pytest.skip("JAGRANK_DATA_DIR is not set")
    assert Path(folder).is_dir(), f"JAGRANK_DATA_DIR names {folder}, which is not a folder"
    return Path(folder)
