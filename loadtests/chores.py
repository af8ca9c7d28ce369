"""What an operator does to the server during a soak. A new chore is a function and a row in CHORES."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from connections import Connections, Reply, encode


class Site:
    """The server under test."""

    def __init__(self, port: int, folder: Path, store: Path) -> None:
        self.port, self.folder, self.store, self.connections = port, folder, store, Connections(port)
        self.acknowledged = set[str]()  # the ids of writes, which must outlive a kill -9

    async def ask(self, path: str, body: Any = None) -> Reply:
        return await self.connections.ask(encode(path, body))


Chore = Callable[
    [Site, int], Awaitable[int]
]  # gets the number of its earlier turns, and gives an HTTP status


async def swap(site: Site, turn: int) -> int:
    if (listed := await site.ask("/v1/models")).status != 200:
        return listed.status
    versions = json.loads(listed.body)["versions"]
    return (await site.ask("/v1/models/load", {"version": versions[turn % len(versions)]})).status


CHORES: dict[str, tuple[float, Chore]] = {"swaps": (15, swap)}  # with the seconds between turns
