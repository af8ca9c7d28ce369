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
    if (users := users_of(name, quick)) is None:
        return None
    source, log = WORKLOADS[name][0], datasets.log_of(users)
    folder = Path(tempfile.mkdtemp()) if quick else _MODELS / source
    if not (folder / "1").exists():
        names = ItemFile(
            log.item_ids, [f"The item numbered {item}" for item in log.item_ids], np.empty((0, 2), int)
        )
        # Speed does not depend on the weights, so only the headline model is trained to the end.
        epochs = None if source == "movielens-small" and device.type == "cpu" and not quick else 1
        train(log, names, folder, TrainOptions(epochs=epochs, split="none", device=str(device)))
    return draw(name, users, folder)


def users_of(name: str, quick: bool) -> list[list[Event]] | None:
    """Each user's events, oldest first."""
    if (users := datasets.events(WORKLOADS[name][0])) is None:
        return None
    return [sorted(own, key=lambda event: event[2] or 0) for own in users[: 8 if quick else None]]


def draw(name: str, users: list[list[Event]], folder: Path) -> Workload:
    """The same requests in every run, for the model in `folder`."""
    items, choose = sorted({item for own in users for item, _, _ in own}), random.Random(0)
    histories, size = choose.sample(users, min(_REQUESTS, len(users))), min(WORKLOADS[name][1], len(items))
    return Workload(folder, histories, [choose.sample(items, size) for _ in histories])
