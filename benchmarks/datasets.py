"""Public event logs, found through JAGRANK_DATA_DIR, and batches of their history lengths."""

import csv
import gzip
import os
import random
import sys
from functools import cache
from pathlib import Path

# In each, the first column is the user and the second is the item.
_LOGS = {"movielens-small": "ratings.csv", "beauty": "events.csv.gz", "lastfm": "events.csv.gz"}
MAX_LENGTH = 1024


def data_dir() -> Path:
    return Path(os.environ.get("JAGRANK_DATA_DIR") or Path(__file__).parents[2] / "shared" / "data")


def histories(name: str) -> list[list[str]] | None:
    """Each user's items, in the file's order. None, with a note on standard error, if the log is absent."""
    return _read(data_dir() / name / _LOGS[name])


def lengths(name: str, rows: int, longest: int = MAX_LENGTH) -> list[int] | None:
    """A seeded batch of history lengths: "uniform" in 1..longest, or a log's, capped at `longest`."""
    choose = random.Random(0)
    if name == "uniform":
        return [choose.randint(1, longest) for _ in range(rows)]
    users = histories(name)
    return None if users is None else [min(len(items), longest) for items in choose.choices(users, k=rows)]


@cache
def _read(path: Path) -> list[list[str]] | None:
    if not path.is_file():
        print(f"Skipping the cases that need {path}: it is absent. See JAGRANK_DATA_DIR.", file=sys.stderr)
        return None
    items: dict[str, list[str]] = {}
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="", encoding="utf-8") as file:
        events = csv.reader(file)
        next(events)
        for user, item, *_ in events:
            items.setdefault(user, []).append(item)
    return list(items.values())
