import os

import pytest
import torch

if not torch.cuda.is_available():
    # Triton reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--part", metavar="K/N", help="run only every Nth selected test, starting from the Kth")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("part"):
        part, parts = map(int, config.getoption("part").split("/"))
        items[:] = items[part - 1 :: parts]
