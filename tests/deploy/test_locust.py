import re
import subprocess
import sys
from pathlib import Path

import pytest

from loadtests.traffic import fault_in, rank_requests

LOCUSTFILE = Path(__file__).parents[2] / "loadtests" / "locustfile.py"


def locust(server, log):
    """The finished process, and the numbers of requests and failures in its report."""
    command = [sys.executable, "-X", "importtime", "-m", "locust", "-f", LOCUSTFILE, "--host", server.url]
    command += ["--headless", "--users", "4", "--run-time", "2", "--log", log]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return finished, *map(int, re.search(r"Aggregated +(\d+) +(\d+)", finished.stderr).groups())


def test_locust_replays_a_log_against_a_real_server(cached_server, shop):
    misses = cached_server.metric("jagrank_embedding_cache_misses_total")
    finished, requests, failures = locust(cached_server, shop / "events.csv")
    assert (finished.returncode, failures) == (0, 0), finished.stderr[-2000:]
    assert 0 < requests <= cached_server.metric("jagrank_request_seconds_count")
    assert cached_server.metric("jagrank_embedding_cache_misses_total") > misses
    assert "req/s" in finished.stderr and "percentiles" in finished.stderr
    imported = re.findall(r"^import time:.* (\S+)$", finished.stderr, re.MULTILINE)
    assert "numpy" in imported and "torch" not in imported


def test_locust_fails_on_a_log_that_the_model_does_not_know(cached_server, tmp_path):
    (log := tmp_path / "other.csv").write_text("user,item\na,x\na,y\n")
    finished, requests, failures = locust(cached_server, log)
    assert (finished.returncode, failures) == (1, requests)
    assert "the model knows none of these items" in finished.stderr


def test_the_simulated_requests_suit_the_shop(ranker):
    for request in rank_requests(None, candidates=100)[:5]:
        reply = ranker.rank(**request).to_dict()
        assert fault_in(reply, request) is None
        assert reply["history"]["unknown"] == 0


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda reply: reply["items"].reverse(), "best first"),
        (lambda reply: reply["items"][0].update(score=None), "best first"),
        (lambda reply: reply["items"][0].update(item=reply["items"][1]["item"]), "twice"),
        (lambda reply: reply["items"][0].update(item="stranger"), "not a candidate"),
        (lambda reply: reply["items"].pop(), "number of items"),
        (lambda reply: reply["history"].update(unknown=1), "add up"),
    ],
)
def test_a_wrong_reply_is_noticed(ranker, shop, spoil, fault):
    request = rank_requests(shop / "events.csv", candidates=20)[0]
    reply = ranker.rank(**request).to_dict()
    assert fault_in(reply, request) is None
    spoil(reply)
    assert fault in fault_in(reply, request)
