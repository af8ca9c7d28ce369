"""The live model versions: choosing them, changing them, and following the pin that servers share."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ...kernels.dispatch import backend_for
from ...models.devices import choose_device, describe_device
from ...models.embeddings.table import CacheStats
from ...models.errors import InputError, StoreError
from ...models.memory import release_freed_memory
from ...models.networks.architectures import import_plugins
from ...models.ranker import Ranker
from ...models.scoring.forward import HistoryStats
from ...models.selfcheck import check_kernels, check_scores
from ...models.storage.versions import accepted_in, last_number, versions_in
from ...models.stores.pins import UNPINNED, Pin, Pins
from ...models.stores.store import Store
from ..engine.threaded_store import ThreadedStore
from ..errors import Conflict, NotFound
from ..options import ServeOptions
from .lineup import Lineup
from .preview import Preview
from .served import Served

Result = TypeVar("Result")
_POLL_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 300.0
_ROWS_WORTH_A_SAVE, _SECONDS_BETWEEN_SAVES = 100_000, 120  # as a version retires
_log = logging.getLogger(__name__)


class Standing(NamedTuple):
    """Enough for another process to serve the same, whatever has reached the folder or the store since."""

    followed: Pin
    served: Pin  # it names its versions


class Versions:
    """A request keeps the Ranker that it began with, so a change is one assignment to `lineup`."""

    def __init__(self, options: ServeOptions, store: ThreadedStore, standing: Standing | None = None) -> None:
        self._options, self._store, self.device = options, store, choose_device(options.device)
        import_plugins(options.plugins)
        self._changing, self._following, self._ordered = asyncio.Lock(), asyncio.Lock(), False
        self.is_overloaded: Callable[[], bool] = lambda: False  # whether a swap must give way to requests
        self.saves = True  # whether this process saves checkpoints
        self._retired, self._last_saved_at = (CacheStats(), HistoryStats()), -math.inf
        self._pins = Pins(store.store, options.folder, options.channel)
        with suppress(StoreError):
            self._pins.mark_served([])  # which keeps a restore away
        if standing:
            (self._pin, first), options = standing, replace(options, version=None)
        else:
            self._pin = first = self._first_pin()
        self.lineup = _in_own_thread(lambda: Lineup.first(options, first, store.store)).result()
        gc.collect()  # a server then freezes the heap, and garbage from loading would hold them for good
        self._incoming: Collection[Served] = ()  # those that are about to go live
        self._failed, self._pause, self._retry_at = UNPINNED, _POLL_SECONDS, 0.0
        self._newest_pinned, self.preview = 0, Preview(self._load_for_preview)
        if self.lineup.passed_over:
            self._failed, self._pin = self._pin, UNPINNED
        with suppress(StoreError):
            self._pins.mark_served(self.lineup.members)

    def _first_pin(self) -> Pin:
        if self._options.version is None:
            return self._pins.read_to_choose()
        with suppress(StoreError):  # any pin then takes over once the store answers
            return self._pins.read()
        return UNPINNED

    @property
    def live(self) -> Ranker:
        """The live version's ranker; in a split, that of the largest share."""
        return self.lineup.main.ranker

    @property
    def pinned(self) -> int | None:
        return self._pin.version

    @property
    def standing(self) -> Standing:
        return Standing(self._pin, Pin(self.live.version, self.lineup.shares))

    def available(self) -> list[int]:
        return versions_in(self._options.folder)

    def has_existed(self, version: int) -> bool:
        """Numbers are given out in order. The pin may know of one that has not reached this folder yet."""
        known = max(*self.lineup.members, *self._pin.versions, self._newest_pinned)
        return version <= known or version <= last_number(self._options.folder)

    def cache_stats(self) -> tuple[CacheStats, HistoryStats]:
        """The counts run on across swaps."""
        return self._stats_with(self.lineup.members.values())

    async def warm_up(self) -> None:
        _log.info("Warming up on %s, with %s kernels", describe_device(self.device), backend_for(self.device))
        await _off_loop(lambda: check_kernels(self.device))
        for served in self.lineup.members.values():
            await _off_loop(lambda served=served: check_scores(served.ranker))
            with suppress(StoreError):  # serve what we have; the upkeep complains, and keeps trying
                await _off_loop(served.warm_up)
            served.keep_up(self.saves)

    def catch_up(self, items: bool) -> None:
        """Blocks until whichever version ranks next has counted all that is stored."""
        # In this order, since a change sets `lineup` before it clears `_incoming`.
        for served in *self._incoming, *self.lineup.members.values():
            served.catch_up(items)

    def close(self) -> None:
        self.preview.close()
        for served in *self._incoming, *self.lineup.members.values():
            served.close()

    async def swap(self, version: int | None) -> None:
        """Go to that version and pin it, or with None go to the newest and unpin."""
        await self._order(Pin(version))

    async def split(self, shares: Mapping[int, float]) -> None:
        if shares == self._pin.shares:  # the same order again does not start its experiment again
            after = self._pin.after
        else:
            after = await self._store.call_ahead(lambda store: store.newest_impression())
        await self._order(Pin.splitting(shares, after))

    async def follow_pin(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.follow()

    async def follow(self) -> None:
        """One look at the pin, and one try at what it says."""
        async with self._following:
            known = pin = self._pin
            with suppress(StoreError, InputError, OSError):  # the last two are the folder's
                pin = await self._store.call_ahead(self._attend)
            self._newest_pinned = max(self._newest_pinned, *pin.versions, 0)
            resting = pin == self._failed and time.monotonic() < self._retry_at
            if pin in (UNPINNED, known) or known is not self._pin or self._ordered or resting:
                return
            try:
                async with self._changing_to(pin):
                    pass
            except Exception as error:
                self._back_off(pin, error)

    def _attend(self, _: Store) -> Pin:
        self._pins.mark_served(self.lineup.members)
        return self._pins.read()

    def _back_off(self, pin: Pin, error: Exception) -> None:
        if pin != self._failed:
            _log.warning("Cannot follow the pin yet: %s", error)
            self._failed, self._pause = pin, _POLL_SECONDS
        if not isinstance(error, NotFound):  # it may be on its way to this machine, and a look is cheap
            self._pause = min(4 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._retry_at = time.monotonic() + self._pause

    async def _order(self, pin: Pin) -> None:
        """It waits for any try at another server's pin, which may be the mistake that this one mends."""
        if self._ordered:
            raise Conflict("a swap is already running")
        self._ordered = True
        try:
            async with self._changing_to(pin):
                await self._store.call_ahead(lambda _: self._pins.set(pin))
            with suppress(StoreError):
                await self._store.call_ahead(self._attend)
        finally:
            self._ordered = False

    @asynccontextmanager
    async def _changing_to(self, pin: Pin) -> AsyncIterator[None]:
        """Gets the pin's versions ready, and switches to them unless the body raises."""
        async with self._changing:
            # A swap reads its version anew, which is how a repaired one is taken in.
            wanted, kept, loaded = self._wanted(pin), self.lineup.members if pin.shares else {}, {}
            try:
                for version in set(wanted) - set(kept):
                    loaded[version] = served = await _off_loop(lambda version=version: self._load(version))
                    await _off_loop(partial(served.warm_up, self.is_overloaded))
                # Writes did not wait for that long first pass. This takes those that did not yet see it.
                self._incoming = list(loaded.values())
                for served in self._incoming:
                    await _off_loop(served.catch_up)
                yield
                self._switch(Lineup({n: loaded.get(n) or kept[n] for n in wanted}, pin), pin)
            except BaseException:
                for served in loaded.values():
                    served.close()
                raise
            finally:
                self._incoming = ()

    def _wanted(self, pin: Pin) -> list[int]:
        available = self.available()
        wanted = [max(accepted_in(self._options.folder), default=0)] if pin.version is None else pin.versions
        for version in wanted:
            if version not in available:
                named = "accepted version" if pin.version is None else f"version {version}"
                raise NotFound(f"version: there is no {named}; the folder has {available}")
        return wanted

    def _load(self, version: int) -> Served:
        check_scores((served := Served(self._options, version, self._store.store)).ranker)
        return served

    async def _load_for_preview(self, version: int) -> Served:
        self._wanted(Pin(version))  # which refuses one that the folder lacks
        served = await _off_loop(lambda: self._load(version))
        try:
            await _off_loop(partial(served.warm_up, self.is_overloaded))
        except BaseException:
            served.close()
            raise
        served.keep_up(saves=False)
        return served

    def _switch(self, lineup: Lineup, pin: Pin) -> None:
        retiring = [
            served for served in self.lineup.members.values() if served not in lineup.members.values()
        ]
        rows, histories = self._stats_with(retiring)
        self._retired = rows._replace(cache_bytes=0, table_bytes=0), histories._replace(size_bytes=0)
        self.lineup, self._pin = lineup, pin
        for served in lineup.members.values():
            served.keep_up(self.saves)
        saves = self._should_save(retiring)
        _in_own_thread(lambda: _retire(retiring, saves))
        _log.info("Serving %s", str(lineup))  # a handler that keeps records must not keep the versions

    def _should_save(self, retiring: list[Served]) -> bool:
        """A checkpoint keeps a swap back short. A save takes long under load, so they must not pile up."""
        is_due = self.saves and time.monotonic() - self._last_saved_at > _SECONDS_BETWEEN_SAVES
        if saves := is_due and any(map(_is_worth_saving, retiring)):
            self._last_saved_at = time.monotonic()
        return saves

    def _stats_with(self, members: Collection[Served]) -> tuple[CacheStats, HistoryStats]:
        scorers = [served.ranker.scorer for served in members]
        rows = zip(self._retired[0], *(scorer.table.stats() for scorer in scorers), strict=True)
        histories = zip(
            self._retired[1], *(scorer.forward.history_stats() for scorer in scorers), strict=True
        )
        return CacheStats._make(map(sum, rows)), HistoryStats._make(map(sum, histories))


def _is_worth_saving(served: Served) -> bool:
    return bool(served.follower and served.follower.unsaved_rows >= _ROWS_WORTH_A_SAVE)


def _retire(members: list[Served], saves: bool) -> None:
    while members:
        (served := members.pop()).close()
        if saves and served.follower and _is_worth_saving(served):
            with suppress(StoreError):  # the feed still has every row
                served.follower.save()
        del served
    gc.collect()  # a server seldom collects, and compiling leaves cycles that hold the kernels' arguments
    release_freed_memory()


def _off_loop(work: Callable[[], Result]) -> Awaitable[Result]:
    return asyncio.wrap_future(_in_own_thread(work))


def _in_own_thread(work: Callable[[], Result]) -> Future[Result]:
    """The thread then ends: a lasting one would keep OpenMP workers beside the scheduler's."""
    executor = ThreadPoolExecutor(1, "jagrank-load")
    future = executor.submit(work)
    executor.shutdown(wait=False)
    return future
