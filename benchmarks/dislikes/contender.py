"""Trains and measures through the public interface alone, so that the release can run it too."""

import csv
import json
import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

from jagrank.models import Ranker, train

_POPULAR = 60
Rating = tuple[str, float, int]


def top_ten(ranker: Ranker, history: list[Rating]) -> list[str]:
    events = [{"item": item, "action": rating, "timestamp": moment} for item, rating, moment in history]
    return [ranked.item for ranked in ranker.rank(events, top_k=10).items]


def measure(
    ranker: Ranker, users: list[list[Rating]], cuts: list[int], least_liked: float
) -> dict[str, list[float]]:
    """A figure for each user, or for each popular film."""
    found = {
        "ndcg@10 of the next liked": [],
        "later dislikes in the top 10": [],
        "shared by lowest and highest": [],
    }
    gains, reached, shared = found.values()
    for own, cut in zip(users, cuts, strict=True):
        liked, disliked = [], []
        for at in range(cut, len(own)):
            top, (item, rating, _) = top_ten(ranker, own[:at]), own[at]
            if rating < least_liked:
                disliked.append(item in top)
            else:
                liked.append(1 / math.log2(2 + top.index(item)) if item in top else 0)
        gains += [sum(liked) / len(liked)] if liked else []
        reached += [sum(disliked) / len(disliked)] if disliked else []
    highest = max(rating for own in users for _, rating, _ in own)
    for item, _ in Counter(item for own in users for item, _, _ in own).most_common(_POPULAR):
        low, high = (top_ten(ranker, [(item, rating, users[0][0][2])]) for rating in (1, highest))
        shared.append(len(set(low).intersection(high)))
    return found


if __name__ == "__main__":
    task = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "log.csv").open("w", newline="") as file:
            learned = (own[:cut] for own, cut in zip(task["users"], task["cuts"], strict=True))
            rows = [(user, *event) for user, own in enumerate(learned) for event in own]
            csv.writer(file).writerows([("user", "item", "rating", "timestamp"), *rows])
        with train(file.name, Path(scratch, "model"), progress=False, **task.pop("flags")) as trained:
            print(json.dumps(measure(trained, **task)))
