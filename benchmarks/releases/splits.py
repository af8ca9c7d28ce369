"""A 90/10 split, on two servers and across a restart."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jagrank.service import ApiError, Client

from .. import Row
from .commands import served, small_model


def users_stay(folder: Path, quick: bool) -> Iterator[Row]:
    model, users = small_model(folder, versions=2), [f"user-{n}" for n in range(100 if quick else 10_000)]
    done, outcomes = threading.Event(), []

    def versions(server: Client, asked: list[str]) -> list[int]:
        return [server.rank(candidates=[], user=user).model_version for user in asked]

    def send(server: Client) -> None:
        while not done.is_set():
            try:
                outcomes.append(bool(server.rank(user=users[len(outcomes) % len(users)]).items))
            except ApiError:
                outcomes.append(False)

    with served(model) as one, served(model) as other, ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(send, server) for server in (one, other)]
        try:
            one.split({1: 0.9, 2: 0.1})
            while "shares" not in other.models():
                time.sleep(0.1)
        finally:
            done.set()
        for sender in senders:
            sender.result()
        first, elsewhere = pool.map(versions, (one, other), (users, users))
        again = versions(one, users[: len(users) // 10])
    with served(model) as restarted:
        later = versions(restarted, users)
    moved = sum(a != b for found in (again, elsewhere, later) for a, b in zip(first, found, strict=False))
    at_the_change = {"requests_at_the_change": len(outcomes), "failed": outcomes.count(False)}
    yield {"users": len(users), "canary_share": first.count(2) / len(users), "moved": moved} | at_the_change
