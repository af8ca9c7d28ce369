import pytest

from jagrank.models.devices import choose_device


@pytest.fixture
def device():
    return choose_device("auto")
