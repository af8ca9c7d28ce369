"""The models and the requests that every server gets."""

import json
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from jagrank import models
from jagrank.models.logs.event_log import ItemFile
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import TrainOptions

from .. import datasets
from ..datasets import Event

# `full` stays as it is whatever the defaults become. Only the weights of the first two matter.
_FULL = TrainOptions(width=64, layers=2, without=("head", "trend"))
MODELS = {
    "full": _FULL,
    "default": TrainOptions(),
    "brief": replace(_FULL, epochs=1),
    "hstu": replace(_FULL, arch="hstu", epochs=1),
}
# The log, the model, and the candidates in a request.
WORKLOADS = {
    "movielens": ("movielens-small", "full", 100),
    "beauty": ("beauty", "brief", 100),
    "movielens-1000": ("movielens-small", "full", 1_000),
    "movielens-default": ("movielens-small", "default", 100),
    "movielens-hstu": ("movielens-small", "hstu", 100),
}
MAX_HISTORY = 512
RATINGS, MOVIES = "movielens-small/ratings.csv", "movielens-small/movies.csv"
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


def body(events: Sequence[Event], candidates: Sequence[str] | None) -> bytes:
    history = [
        {"item": item, "action": action, "timestamp": time} if time else item for item, action, time in events
    ]
    return json.dumps({"history": history, "candidates": candidates}).encode()


def load(name: str, device: torch.device, quick: bool) -> Workload | None:
    """A model is trained once, without each user's last event, and kept under build/."""
    if (users := users_of(name, quick)) is None:
        return None
    (source, model, _), log = WORKLOADS[name], datasets.log_of([own[:-1] for own in users])
    folder = Path(tempfile.mkdtemp()) if quick else _MODELS / f"{source}-{model}"
    if model == "default" and not (folder / "1").exists():
        import pandas as pd  # which a bare GPU host lacks

        rows = [(user, *event) for user, own in enumerate(users) for event in own[:-1]]
        table = pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])
        flags = {"epochs": 1} if quick else {}
        models.train(
            table, folder, datasets.find(MOVIES), progress=False, device=str(device), **flags
        ).close()
    elif not (folder / "1").exists():
        names = ItemFile(
            log.item_ids, [f"The item numbered {item}" for item in log.item_ids], np.empty((0, 2), int)
        )
        options = replace(MODELS[model], split="none", device=str(device))
        train(Data(log, names), folder, replace(options, epochs=1) if quick else options)
    return draw(name, users, folder)


def users_of(name: str, quick: bool) -> list[list[Event]] | None:
    """Each user's events, oldest first."""
    if (users := datasets.events(WORKLOADS[name][0])) is None:
        return None
    return [sorted(own, key=lambda event: event[2] or 0) for own in users[: 8 if quick else None]]


def draw(name: str, users: list[list[Event]], folder: Path) -> Workload:
    """The same requests in every run, for the model in `folder`."""
    items, choose = sorted({item for own in users for item, _, _ in own[:-1]}), random.Random(0)
    histories, size = choose.sample(users, min(_REQUESTS, len(users))), min(WORKLOADS[name][2], len(items))
    return Workload(folder, histories, [choose.sample(items, size) for _ in histories])
