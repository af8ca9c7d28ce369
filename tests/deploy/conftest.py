import shutil

import pytest

from tests.servers import server_process


@pytest.fixture(scope="session")
def cached_server(shop, tmp_path_factory):
    """A real `jagrank serve`, with an embedding cache that is smaller than the catalogue."""
    folder = shutil.copytree(shop / "model", tmp_path_factory.mktemp("served") / "model")
    with server_process("serve", folder, "--cache-rows", 300) as client:
        yield client
