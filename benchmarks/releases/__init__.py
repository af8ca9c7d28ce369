"""What a release must show: retraining beside training afresh, the gate, splits, backups and bulk scoring."""

import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .. import Row

_ON_REQUEST = "retrain/movietweetings", "retrain/kuairand"  # each takes minutes


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    """Always on the CPU."""
    from . import backups, bulk, experiments, logs, retraining, splits  # not for whoever wants only one

    cases = {f"retrain/{name}": partial(retraining.race, load) for name, load in logs.LOGS.items()} | {
        "split": splits.users_stay,
        "experiment": experiments.equal_versions,
        "backup": backups.under_load,
        "recommend": bulk.race,
    }
    for case, measure in cases.items():
        if re.search(only, case) and (only or case not in _ON_REQUEST):
            with tempfile.TemporaryDirectory() as folder:
                yield from ({"case": case} | row for row in measure(Path(folder), quick))
