"""Calling a store from the event loop, so that a slow or dead one holds up nothing else."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from ...models.errors import StoreError
from ...models.stores.retention import expire_some
from ...models.stores.store import Size, Store
from ..errors import Overloaded

Result = TypeVar("Result")
_THREADS = 4
_OWN_THREADS = 3  # one each for tidying, for reading the pin and for setting it
_SLOW_SECONDS = 0.5
_CHORE_SECONDS = 2
_log = logging.getLogger(__name__)


class Outage:
    """Logs when the store starts to fail, and when it works again.

    Only a kind of call that has failed can show that: a full disk still answers reads.
    """

    def __init__(self) -> None:
        self.failures, self._kinds = 0, set[object]()
        self._began_at = self._failed_at = 0.0

    @property
    def ongoing(self) -> bool:
        return bool(self._kinds)

    def failed(self, kind: object, error: StoreError) -> None:
        self.failures, self._failed_at = self.failures + 1, time.monotonic()
        if not self._kinds:
            self._began_at = self._failed_at
            _log.error("The store fails: %s", error)
        self._kinds.add(kind)

    def worked(self, kind: object, asked_at: float) -> None:
        if kind in self._kinds and asked_at > self._failed_at:
            self._kinds.clear()
            _log.info("The store works again, after %.0f s", time.monotonic() - self._began_at)


class ThreadedStore:
    def __init__(self, store: Store, max_waiting: int) -> None:
        self.store, self._max_waiting, self._waiting = store, max_waiting, 0
        self._threads = ThreadPoolExecutor(_THREADS, "jagrank-store")
        self._own_threads = ThreadPoolExecutor(_OWN_THREADS, "jagrank-store-own")
        self._timed_out_at, self._cause = 0.0, ""
        self.outage = Outage()
        self.size: Size | None = None  # as it was last measured

    async def call(self, work: Callable[[Store], Result]) -> Result:
        if self._waiting >= self._max_waiting:
            raise Overloaded(f"{self._waiting} requests are already waiting for the store")
        self._waiting += 1
        try:
            return await self._call_in(self._threads, work)
        finally:
            self._waiting -= 1

    async def call_ahead(self, work: Callable[[Store], Result]) -> Result:
        """Make one of the server's own few calls.

        They pass the queue, so that overload never stops a rollback.
        """
        return await self._call_in(self._own_threads, work)

    async def keep_tidy(self) -> None:
        """Runs until cancelled. The outage has logged any failure, and the next round tries again."""
        while True:
            with suppress(StoreError):
                self.size = await self.call_ahead(lambda store: store.size())
            await asyncio.sleep(_CHORE_SECONDS)
            with suppress(StoreError):
                await self.call_ahead(lambda store: store.finish_erasures())
            with suppress(StoreError):
                while await self.call_ahead(expire_some):
                    pass

    def close(self) -> None:
        self._threads.shutdown()
        self._own_threads.shutdown()
        self.store.close()

    async def _call_in(self, threads: ThreadPoolExecutor, work: Callable[[Store], Result]) -> Result:
        kind, asked_at = getattr(work, "__code__", type(work)), time.monotonic()
        try:
            result = await asyncio.wrap_future(threads.submit(self._attempt, work, asked_at))
        except StoreError as error:
            self.outage.failed(kind, error)
            raise
        self.outage.worked(kind, asked_at)
        return result

    def _attempt(self, work: Callable[[Store], Result], queued_at: float) -> Result:
        # Those that queued behind a time-out share its fate, or each would wait out its own.
        if queued_at < self._timed_out_at:
            raise StoreError(self._cause)
        started = time.monotonic()
        try:
            return work(self.store)
        except StoreError as error:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._timed_out_at, self._cause = time.monotonic(), str(error)
            raise
