"""The models and the requests that every server gets."""

import json
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from jagrank.models.logs.event_log import ItemFile
from jagrank.models.training.next_item.run import train
from jagrank.models.training.options import TrainOptions

from .. import datasets
from ..datasets import Event

# The log, and the candidates in a request.
WORKLOADS = {
    "movielens": ("movielens-small", 100),
    "beauty": ("beauty", 100),
    "movielens-1000": ("movielens-small", 1_000),
}
MAX_HISTORY = 512
_REQUESTS = 512
_MODELS = Path(__file__).parents[2] / "build" / "benchmark-models"


class Workload(NamedTuple):
    folder: Path
    histories: list[list[Event]]  # whole, and of distinct users
    candidates: list[list[str]]

    def bodies(self) -> list[bytes]:
        return [
            body(own[-MAX_HISTORY:], listed)
            for own, listed in zip(self.histories, self.candidates, strict=True)
        ]


def body(events: Sequence[Event], candidates: Sequence[str]) -> bytes:
    history = [
        {"item": item, "action": action, "timestamp": time} if time else item for item, action, time in events
    ]
    return json.dumps({"history": history, "candidates": candidates}).encode()


def load(name: str, device: torch.device, quick: bool) -> Workload | None:
    """The default ranker is trained once, and kept under build/."""
    source, size = WORKLOADS[name]
    if (users := datasets.events(source)) is None:
        return None
    users = [sorted(own, key=lambda event: event[2] or 0) for own in users[: 8 if quick else None]]
    log, choose = datasets.log_of(users), random.Random(0)
    folder = Path(tempfile.mkdtemp()) if quick else _MODELS / source
    if not (folder / "1").exists():
        names = ItemFile(
            log.item_ids, [f"The item numbered {item}" for item in log.item_ids], np.empty((0, 2), int)
        )
        # Speed does not depend on the weights, so only the headline model is trained to the end.
        epochs = None if source == "movielens-small" and device.type == "cpu" and not quick else 1
        train(log, names, folder, TrainOptions(epochs=epochs, split="none", device=str(device)))
    histories = choose.sample(users, min(_REQUESTS, len(users)))
    return Workload(
        folder, histories, [choose.sample(log.item_ids, min(size, len(log.item_ids))) for _ in histories]
    )
