"""Ranking with dislikes in the history, beside the release, which is told to predict the good ratings."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .. import Row
from ..datasets import find
from ..serving.released import unpacked

_ROOT = Path(__file__).resolve().parents[2]
_MOST_HELD_OUT = 8  # of a user's events, and never more than a quarter


class Ratings(NamedTuple):
    log: str
    items: str
    separator: str
    least_liked: float


_LOGS = {
    "movielens-small": Ratings("movielens-small/ratings.csv", "movies.csv", ",", 3),
    "movietweetings": Ratings("movietweetings/ratings.dat", "movies.dat", "::", 5),
}


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    for name, ratings in _LOGS.items():
        if re.search(only, name) and (path := find(ratings.log)) and (released := unpacked()):
            users = _users(path, ratings.separator)[: 30 if quick else None]
            liked = sorted({rating for own in users for _, rating, _ in own if rating >= ratings.least_liked})
            flags = {"device": str(device), "items": str(path.with_name(ratings.items)), "split": "none"}
            flags |= {"items_columns": "item,title,genres"} if ratings.separator == "::" else {}
            flags |= {"epochs": 1} if quick else {}
            sides = (_ROOT, flags), (released, flags | {"target_actions": liked})
            with ThreadPoolExecutor(2) as pool:
                ours, theirs = pool.map(
                    lambda side, users=users, least=liked[0]: _measure(*side, users, least), sides
                )
            for metric, values in ours.items():
                difference = np.subtract(values, theirs[metric])
                reach = 1.96 * difference.std() / len(difference) ** 0.5
                figures = {"ours": np.mean(values), "released": np.mean(theirs[metric]), "reach": reach}
                yield {"case": name, "metric": metric} | {key: float(x) for key, x in figures.items()}


def _users(path: Path, separator: str) -> list[list[tuple[str, float, int]]]:
    """Each one's films, ratings and times, oldest first."""
    users = defaultdict(list)
    for line in path.read_text().splitlines():
        user, item, rating, moment = line.split(separator)
        if moment.isdigit():
            users[user].append((item, float(rating), int(moment)))
    return [sorted(own, key=lambda event: event[2]) for own in users.values()]


def _measure(
    tree: Path, flags: dict[str, object], users: list[list[tuple[str, float, int]]], least_liked: float
) -> dict[str, list[float]]:
    """By the code in `tree`, on one core."""
    cuts = [len(own) - min(_MOST_HELD_OUT, len(own) // 4) for own in users]
    task = {"flags": flags, "users": users, "cuts": cuts, "least_liked": least_liked}
    command = [sys.executable, "-c", Path(__file__).with_name("contender.py").read_text()]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    found = subprocess.run(
        command,
        input=json.dumps(task),
        cwd=tree,
        env=variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(found.stdout)
