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
def counting_server(news, tmp_path_factory):
    """A version with live counters."""
    with serving(news / "model", store=str(tmp_path_factory.mktemp("counted") / "store.db")) as client:
        yield client
