"""How a worker learns that a sibling has written to the store, for the price of a look at shared memory."""

import asyncio
import mmap
import os
import time
from contextlib import suppress

from ...models.errors import StoreError
from ..engine.versions import Versions

_BYTES = 8


class Stamp:
    """Every write leaves a new random value, so writers need no lock. Make it before the fork."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _BYTES)

    def renew(self) -> None:
        self._memory[:] = os.urandom(_BYTES)

    def read(self) -> bytes:
        return self._memory[:]


class StampFollower:
    """Writers wait for no sibling. Readers catch up when they must, and all that wait share one read."""

    def __init__(self, feed: Stamp, items: Stamp, versions: Versions) -> None:
        self._feed, self._items, self._versions = feed, items, versions
        self._feed_seen = self._items_seen = b""
        self._level_at = 0.0  # all that was acknowledged before this is counted
        self._reading: asyncio.Task[None] | None = None

    async def catch_up(self) -> None:
        asked_at = time.monotonic()
        while self._behind() and self._level_at <= asked_at:
            self._reading = self._reading or asyncio.create_task(self._read())
            await asyncio.shield(self._reading)

    def _behind(self) -> bool:
        counting = self._versions.lineup.counts_events
        return self._items.read() != self._items_seen or (counting and self._feed.read() != self._feed_seen)

    async def _read(self) -> None:
        began, feed, items = time.monotonic(), self._feed.read(), self._items.read()
        try:
            with suppress(StoreError):  # rank from what we have; the upkeep keeps trying
                await asyncio.to_thread(self._versions.catch_up, items != self._items_seen)
            self._level_at, self._feed_seen, self._items_seen = began, feed, items
        finally:
            self._reading = None
