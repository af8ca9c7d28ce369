"""Calling a store from the event loop, so that a slow or dead one holds up nothing else."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..errors import Overloaded, Unavailable
from .store import Store

Result = TypeVar("Result")
_THREADS = 4
_SLOW_SECONDS = 0.5


class ThreadedStore:
    def __init__(self, store: Store, max_waiting: int) -> None:
        self.store, self._max_waiting, self._waiting = store, max_waiting, 0
        self._threads = ThreadPoolExecutor(_THREADS, "jagrank-store")
        self._timed_out_at, self._cause = 0.0, ""

    async def call(self, work: Callable[[Store], Result]) -> Result:
        if self._waiting >= self._max_waiting:
            raise Overloaded(f"{self._waiting} requests are already waiting for the store")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(self._attempt, work, time.monotonic()))
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._threads.shutdown()
        self.store.close()

    def _attempt(self, work: Callable[[Store], Result], queued_at: float) -> Result:
        # Those that queued behind a time-out share its fate, or each would wait out its own.
        if queued_at < self._timed_out_at:
            raise Unavailable(self._cause)
        started = time.monotonic()
        try:
            return work(self.store)
        except Unavailable as error:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._timed_out_at, self._cause = time.monotonic(), str(error)
            raise
