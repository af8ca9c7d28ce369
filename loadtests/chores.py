"""What an operator does to the server during a soak. A new chore is a function and a row in CHORES."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from connections import Connections, Reply, encode

_REPRICED, _RANGE = 100, 1_000  # items in a call, and in all


class Site:
    """The server under test."""

    def __init__(self, port: int, folder: Path, store: Path) -> None:
        self.port, self.folder, self.store, self.connections = port, folder, store, Connections(port)
        self.acknowledged = set[str]()  # the ids of writes, which must outlive a kill -9
        self._pinning = asyncio.Lock()  # the server refuses a second change while it makes one

    async def ask(self, path: str, body: Any = None) -> Reply:
        return await self.connections.ask(encode(path, body))

    async def pin(self, path: str, choose: Callable[[list[int]], Any]) -> int:
        """Posts what `choose` makes of the folder's versions."""
        async with self._pinning:
            if (listed := await self.ask("/v1/models")).status != 200:
                return listed.status
            return (await self.ask(path, choose(json.loads(listed.body)["versions"]))).status


# Gets the number of its earlier turns, and gives an HTTP status.
Chore = Callable[[Site, int], Awaitable[int]]


async def swap(site: Site, turn: int) -> int:
    return await site.pin("/v1/models/load", lambda versions: {"version": versions[turn % len(versions)]})


async def split(site: Site, turn: int) -> int:
    """Between the newest two, until the next swap."""
    return await site.pin(
        "/v1/models/split", lambda versions: {"shares": {v: 1 / len(versions[-2:]) for v in versions[-2:]}}
    )


async def update_items(site: Site, turn: int) -> int:
    """Changes some prices, and adds one item."""
    new, first = f"new-{turn}", turn * _REPRICED % _RANGE
    ids = new, *(f"repriced-{first + n}" for n in range(_REPRICED))
    reply = await site.ask(
        "/v1/items", {"items": [{"item": id, "attributes": {"price": turn}} for id in ids]}
    )
    if reply.status == 200:
        site.acknowledged.add(new)
    return reply.status


async def stock_up(site: Site) -> None:
    """Store the items that are later repriced. They make rankings dearer, so the peak must have them too."""
    for turn in range(_RANGE // _REPRICED):
        await update_items(site, turn)


async def back_up(site: Site, turn: int) -> int:
    command = "-m", "jagrank.service", "backup", "--store", site.store, "--out", f"{site.store}.backup"
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdout=asyncio.subprocess.DEVNULL
    )
    return 500 if await process.wait() else 200


CHORES: dict[str, tuple[float, Chore]] = {  # with the seconds between turns
    "swaps": (15, swap),
    "splits": (60, split),
    "item updates": (1, update_items),
    "backups": (300, back_up),
}
