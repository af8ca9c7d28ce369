import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from loadtests.verdict import Record, judge

SOAK = Path(__file__).parents[2] / "loadtests" / "soak.py"
GOOD = Record(
    seconds=10,
    statuses=Counter({200: 800, 429: 1190, 504: 10}),
    swaps=Counter({200: 4}),
    probes=[0.01, 0.9],
    memory=[50, 80, 100, 101, 100, 102, 103, 102],
    acknowledged={"a", "b"},
)


def failures(record, exit_code=None):
    return [check.condition for check in judge(100, record, {"a", "b"}, exit_code) if not check.passed]


@pytest.mark.parametrize(
    ("change", "condition"),
    [
        ({"statuses": Counter({200: 800, 429: 500})}, "2 times the peak"),
        ({"statuses": GOOD.statuses + Counter([500])}, "200, 429 or 504"),
        ({"statuses": GOOD.statuses + Counter([0])}, "200, 429 or 504"),
        ({"statuses": Counter({200: 690, 429: 1310})}, "goodput"),
        ({"overtime": 10}, "goodput"),
        ({"wrong_replies": Counter(["an item comes twice"])}, "well formed"),
        ({"probes": [0.01, 1.1]}, "probes"),
        ({"swaps": Counter({200: 3, 422: 1})}, "swaps"),
        ({"memory": list(range(100, 180, 10))}, "memory"),
        ({"acknowledged": {"a", "b", "c"}}, "lost"),
    ],
)
def test_each_condition_can_fail_alone(change, condition):
    assert failures(GOOD) == []
    (failed,) = failures(replace(GOOD, **change))
    assert condition in failed


def test_a_server_that_died_fails():
    assert failures(GOOD, exit_code=-11) == ["the server stays up"]


def test_a_short_soak_meets_the_conditions_that_need_no_clock(shop):
    command = [sys.executable, SOAK, shop / "model", "--log", shop / "events.csv", "--seconds", "4"]
    finished = subprocess.run(
        [*command, "--", "--max-queue", "32"], capture_output=True, text=True, timeout=600
    )
    passed = " ".join(line for line in finished.stdout.splitlines() if line.startswith("ok"))
    for condition in "stays up", "200, 429 or 504", "well formed", "no acknowledged event is lost":
        assert condition in passed, finished.stdout + finished.stderr
    assert finished.returncode == ("FAILED" in finished.stdout)
    assert not (shop / "model" / "store.db").exists()
