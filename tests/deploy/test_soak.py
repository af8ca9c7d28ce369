import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jagrank.models.scoring.head import Layers
from jagrank.models.storage.folder import add_version, load_version
from loadtests.verdict import Crash, Record, judge

SOAK = Path(__file__).parents[2] / "loadtests" / "soak.py"
_SECONDS, _ATTEMPTS, _UNITS = 32, 3, 1_280
# The conditions that another program on the machine can fail.
PACED = {
    "the load is 2 times the peak",
    "goodput is above 70% of the peak",
    "probes answer within a second",
    "memory is flat",
}
GOOD = Record(
    seconds=10,
    statuses=Counter({200: 800, 429: 1190, 504: 10}),
    chores={name: Counter({200: 4}) for name in ("swaps", "splits", "item updates", "backups")},
    probes=[0.01, 0.9],
    memory=[50, 80, 100, 101, 100, 102, 103, 102],
)
CRASH = Crash(None, 200, {"a", "b"}, {"a", "b", "unacknowledged"})


def failures(record, crash=CRASH):
    return [check.condition for check in judge(100, record, crash) if not check.passed]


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
        ({"chores": {"swaps": Counter({200: 3, 422: 1})}}, "swaps"),
        ({"memory": list(range(100, 180, 10))}, "memory"),
        ({"overstayed": Counter(["silent"])}, "slow clients"),
    ],
)
def test_each_condition_can_fail_alone(change, condition):
    assert failures(GOOD) == []
    (failed,) = failures(replace(GOOD, **change))
    assert condition in failed


@pytest.mark.parametrize(
    ("change", "condition"),
    [
        ({"earlier_exit": -11}, "stays up"),
        ({"next_status": 503}, "serves again"),
        ({"stored": {"a"}}, "lost"),
    ],
)
def test_each_condition_of_the_crash_can_fail_alone(change, condition):
    (failed,) = failures(GOOD, CRASH._replace(**change))
    assert condition in failed


def run_soak(model, log, *flags):
    """The conditions that a real run failed."""
    command = [sys.executable, SOAK, model, "--log", log, *map(str, flags)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    print(finished.stdout, finished.stderr)
    verdicts = {}
    for check in judge(100, GOOD, CRASH):
        (verdicts[check.condition],) = re.findall(
            rf"^(ok|FAILED) +{re.escape(check.condition)}", finished.stdout, re.MULTILINE
        )
    failed = {condition for condition, verdict in verdicts.items() if verdict == "FAILED"}
    assert finished.returncode == bool(failed)
    return failed


def with_a_large_head(source, folder):
    """The same versions, with idle units in the head. Scoring then limits the rate, as with a large model."""

    def padded(matrix, outputs, inputs):
        weights = np.pad(matrix[:, :-1], ((0, outputs - len(matrix)), (0, inputs + 1 - matrix.shape[1])))
        return np.column_stack([weights, np.pad(matrix[:, -1], (0, outputs - len(matrix)))])

    folder.mkdir()
    for version in 1, 2:
        model = load_version(source, version)[1]
        standard, first, second, readout = (head := model.stages.head).layers
        first, second = padded(first, _UNITS, standard.shape[1]), padded(second, _UNITS, _UNITS)
        layers = Layers(standard, first, second, padded(readout, len(readout), _UNITS))
        add_version(folder, replace(model, stages=model.stages._replace(head=head._replace(layers=layers))))
    return folder


@pytest.mark.alone
def test_a_soak_meets_every_condition(news, tmp_path):
    """The peak is measured first, so a run is void if a shared machine changes speed after that."""
    model = with_a_large_head(news / "model", tmp_path / "model")
    for _ in range(_ATTEMPTS):
        if not (failed := run_soak(model, news / "impressions.csv", "--seconds", _SECONDS)):
            break
        assert failed <= PACED, "no change of speed explains these"
    assert failed == set()
    assert not (model / "store.db").exists()


def test_a_soak_fails_when_its_server_refuses_a_swap(shop, model):
    (model / "1" / "network.safetensors").write_bytes(b"")  # the first swap is to this version
    failed = run_soak(model, shop / "events.csv", "--seconds", 4, "--", "--max-queue", 32)
    assert failed >= {"swaps succeed", "splits succeed"}
