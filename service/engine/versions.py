"""The live model version: choosing it, swapping it, and following the pin that replicas share."""

import asyncio
import gc
import json
import logging
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from operator import add
from typing import TypeVar

from ...kernels.dispatch import backend_for
from ...models.devices import choose_device, describe_device
from ...models.embeddings.table import CacheStats
from ...models.errors import InputError
from ...models.networks.architectures import import_plugins
from ...models.ranker import Ranker
from ...models.scoring.forward import HistoryStats
from ...models.selfcheck import check_kernels, check_scores
from ...models.storage.folder import versions_in
from ..errors import Conflict, NotFound, ServiceError, Unavailable
from ..options import ServeOptions
from ..stores.threaded import ThreadedStore
from .follower import Follower
from .upkeep import Upkeep

Result = TypeVar("Result")
_POLL_SECONDS = 1.0
_log = logging.getLogger(__name__)


class Versions:
    """A request keeps the Ranker that it began with, so a swap is one assignment."""

    def __init__(self, options: ServeOptions, store: ThreadedStore) -> None:
        self._options, self._store, self.device = options, store, choose_device(options.device)
        import_plugins(options.plugins)
        self._swapping = asyncio.Lock()
        self._retired = CacheStats(), HistoryStats()
        self._pin: str | None = None
        try:
            self._pin = store.store.pin()
        except Unavailable as error:
            _log.warning("%s; any pinned version takes over once it answers", error)
        self.live = _in_own_thread(self._first).result()
        self.follower = self._follower_for(self.live)  # None for a version with no counters
        self._incoming: Follower | None = None  # that of the version which is about to go live
        self._upkeep: Upkeep | None = None

    @property
    def pinned(self) -> int | None:
        return json.loads(self._pin)["version"] if self._pin else None

    def available(self) -> list[int]:
        return versions_in(self._options.folder)

    def cache_stats(self) -> tuple[CacheStats, HistoryStats]:
        """The counts run on across swaps."""
        (rows, histories), scorer = self._retired, self.live.scorer
        rows = CacheStats._make(map(add, rows, scorer.table.stats()))
        return rows, HistoryStats._make(map(add, histories, scorer.forward.history_stats()))

    async def warm_up(self) -> None:
        _log.info("Warming up on %s, with %s kernels", describe_device(self.device), backend_for(self.device))
        await asyncio.wrap_future(
            _in_own_thread(lambda: (check_kernels(self.device), check_scores(self.live)))
        )
        if follower := self.follower:
            with suppress(Unavailable):  # serve what we have; the upkeep complains, and keeps trying
                await asyncio.wrap_future(_in_own_thread(lambda: (follower.warm_up(), follower.catch_up())))
            self._upkeep = Upkeep(follower, self._store.store, self._options.keep_seconds)

    def catch_up(self) -> None:
        """Blocks until whichever version ranks next has counted all that is stored."""
        # In this order, since a swap sets `follower` before it clears `_incoming`.
        for follower in filter(None, (self._incoming, self.follower)):
            follower.catch_up()

    def stop_following(self) -> None:
        for follower in filter(None, (self._incoming, self.follower)):
            follower.stopped.set()
        if self._upkeep:
            self._upkeep.close()

    async def swap(self, version: int | None) -> None:
        """Go to that version and pin it, or with None go to the newest and unpin."""
        if self._swapping.locked():
            raise Conflict("a swap is already running")
        async with self._changing_to(version):
            # The nonce tells other replicas of a new order even when it names the same version.
            pin = json.dumps({"version": version, "nonce": uuid.uuid4().hex})
            await self._store.call(lambda store: store.set_pin(pin))
            self._pin = pin

    async def follow_pin(self) -> None:
        """Runs until cancelled."""
        complained: str | None = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            known = pin = self._pin
            with suppress(ServiceError):
                pin = await self._store.call(lambda store: store.pin())
            if pin is None or pin == known or known != self._pin or self._swapping.locked():
                continue
            try:
                async with self._changing_to(json.loads(pin)["version"]):
                    self._pin = pin
            except Exception as error:  # the version may still be on its way to this machine
                if complained != pin:
                    _log.warning("Cannot follow the pin yet: %s", error)
                complained = pin

    def _first(self) -> Ranker:
        if self._options.version is None and self.pinned is not None:
            try:
                return self._load(self.pinned)
            except InputError as error:
                _log.warning("The pinned version is passed over: %s", error)
                self._pin = None
        return self._load(self._options.version)

    def _load(self, version: int | None) -> Ranker:
        options = self._options
        ranker = Ranker.load(
            options.folder,
            version=version,
            device=self.device,
            cache_rows=options.cache_rows,
            history_cache_mb=options.history_cache_mb,
        )
        ranker.scorer.token_budget = options.max_batch_tokens or ranker.scorer.token_budget
        return ranker

    def _follower_for(self, ranker: Ranker) -> Follower | None:
        return Follower(ranker, self._store.store) if ranker.counters else None

    @asynccontextmanager
    async def _changing_to(self, version: int | None) -> AsyncIterator[None]:
        """Gets the version ready, and switches to it unless the body raises."""
        async with self._swapping:
            ranker = await self._prepare(version)
            follower = self._follower_for(ranker)
            try:
                if follower:
                    await self._bring_level(follower)
                yield
                self._switch(ranker, follower)
            except BaseException:
                if follower:
                    follower.stopped.set()
                ranker.close()
                raise
            finally:
                self._incoming = None

    async def _bring_level(self, follower: Follower) -> None:
        """Writes do not wait for the long first pass. The second takes those that did not yet see it."""
        await asyncio.wrap_future(_in_own_thread(lambda: (follower.warm_up(), follower.catch_up())))
        self._incoming = follower
        await asyncio.wrap_future(_in_own_thread(follower.catch_up))

    async def _prepare(self, version: int | None) -> Ranker:
        available = self.available()
        version = max(available, default=1) if version is None else version
        if version not in available:
            raise NotFound(f"version: there is no version {version}; the folder has {available}")

        def load_and_check() -> Ranker:
            gc.collect()  # frees any version before the live one, so that there are never three
            check_scores(ranker := self._load(version))
            return ranker

        return await asyncio.wrap_future(_in_own_thread(load_and_check))

    def _switch(self, ranker: Ranker, follower: Follower | None) -> None:
        rows, histories = self.cache_stats()
        self._retired = rows._replace(cache_bytes=0, table_bytes=0), histories._replace(size_bytes=0)
        retiring, self.live, self.follower = self.live, ranker, follower
        _in_own_thread(retiring.close)
        if self._upkeep:
            _in_own_thread(self._upkeep.close)
        self._upkeep = follower and Upkeep(follower, self._store.store, self._options.keep_seconds)
        _log.info("Serving version %d", ranker.version)


def _in_own_thread(work: Callable[[], Result]) -> Future[Result]:
    """The thread then ends: a lasting one would keep OpenMP workers beside the scheduler's."""
    executor = ThreadPoolExecutor(1, "jagrank-load")
    future = executor.submit(work)
    executor.shutdown(wait=False)
    return future
