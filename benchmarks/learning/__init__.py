"""Next-item quality against processor time, beside RecTools' SASRec and EASE.

RecTools needs its own environment, whose Python `RECTOOLS_PYTHON` names. Every model gets ids and their
order, without each user's last event. It then ranks all the items that the user has not met, on one core.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from jagrank.models import train
from jagrank.models.threads import one_thread

from .. import Row, datasets

_LOGS = "lastfm", "movielens-small"
Histories = list[list[str]]


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    for name in _LOGS:
        if re.search(only, name) and (users := datasets.events(name)):
            in_order = (
                sorted(own, key=lambda event: event[2] or 0) for own in users[: 60 if quick else None]
            )
            histories = [[item for item, _, _ in own] for own in in_order]
            for row in chain(_ours(histories, quick), _rectools(histories, quick)):
                gains = _gains(row.pop("top_tens"), histories)
                reach = 1.96 * gains.std() / len(gains) ** 0.5
                yield {"case": name} | row | {"ndcg@10": float(gains.mean()), "reach": float(reach)}


def _gains(top_tens: Histories, histories: Histories) -> np.ndarray:
    pairs = zip(top_tens, (own[-1] for own in histories), strict=True)
    return np.array([1 / math.log2(2 + top.index(last)) if last in top else 0 for top, last in pairs])


def _ours(histories: Histories, quick: bool) -> Iterator[Row]:
    """A first small run loads the compiled kernels, and is not timed."""
    log = pd.DataFrame(
        [(user, x) for user, own in enumerate(histories) for x in own[:-1]], columns=["user", "item"]
    )
    flags = {"split": "none", "device": "cpu", "progress": False}
    with one_thread(), tempfile.TemporaryDirectory() as folder:
        train(log[log.user < 200], Path(folder, "first"), epochs=1, **flags).close()
        for effort in "quick", "default":
            started = time.process_time()
            with train(
                log, Path(folder, effort), effort=effort, epochs=1 if quick else None, **flags
            ) as ranker:
                seconds = time.process_time() - started
                rankings = (ranker.rank(own[:-1], exclude_seen=True) for own in histories)
                top_tens = [[one.item for one in ranking.items] for ranking in rankings]
            yield {
                "model": "jagrank",
                "settings": f"--effort {effort}",
                "seconds": seconds,
                "top_tens": top_tens,
            }


def _rectools(histories: Histories, quick: bool) -> Iterator[Row]:
    if not (python := os.environ.get("RECTOOLS_PYTHON")):
        print("Skipping RecTools: RECTOOLS_PYTHON is not set.", file=sys.stderr)
        return
    task = json.dumps({"histories": [own[:-1] for own in histories], "quick": quick})
    variables = os.environ | dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
    )
    # Or else each step would wait for the system to map its large tensors anew.
    variables |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(1 << 30))
    command = [python, "-c", Path(__file__).with_name("peers.py").read_text()]
    found = subprocess.run(command, input=task, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    yield from map(json.loads, found.stdout.splitlines())
