import gc
import os

import pytest
import torch

if not torch.cuda.is_available():
    # Triton reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def small_heap():
    """A server collects garbage at each start and swap, which is slow over all that tests have imported."""
    yield
    gc.collect(1)
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--part", metavar="K/N", help="run only every Nth selected test, starting from the Kth")


def pytest_configure(config):
    if config.getoption("part"):
        config.pluginmanager.register(FailuresAtOnce())


class FailuresAtOnce:
    """A part may be stopped before its summary."""

    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("part"):
        part, parts = map(int, config.getoption("part").split("/"))
        items[:] = items[part - 1 :: parts]
