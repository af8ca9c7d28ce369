"""The service behind the routes: a request's way from parsed fields to a ranking."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from prometheus_client.registry import Collector

from ..models.errors import StoreError
from ..models.memory import release_freed_memory, use_one_heap
from ..models.ranker import Ranker
from ..models.requests.rank import DEFAULT_TIMEOUT_MS, Request
from ..models.scoring.batch import Query
from ..models.scoring.resolve import Job
from ..models.scoring.scorer import Scores
from ..models.selfcheck import check_scores
from ..models.stores.store import Store
from .engine.admission import Admission
from .engine.lanes import Lanes
from .engine.lineup import Lineup
from .engine.scheduler import Entry
from .engine.served import Served
from .engine.stored_users import StoredUser
from .engine.threaded_store import ThreadedStore
from .engine.versions import Standing, Versions
from .errors import ClientLeft, Forbidden, TimedOut, Unavailable
from .exchange import Exchange
from .metrics.collector import Metrics
from .metrics.mishaps import Mishaps
from .options import ServeOptions
from .wire import json_size
from .wire.bodies import read_request

Reply = TypeVar("Reply")
_GLANCE_SECONDS = 0.25  # how often a waiting request looks whether its client is still there
_RETURN_MEMORY_SECONDS = 2
_log = logging.getLogger(__name__)


class Service:
    def __init__(
        self, options: ServeOptions, standing: Standing | None = None, one_core: bool = False
    ) -> None:
        """Loads the model, or raises. `one_core` is for a process among one for each core."""
        use_one_heap()
        self.options, self.metrics = options, Metrics()
        self._store = ThreadedStore(options.open_store(), options.max_queue)
        self.versions = Versions(options, self._store, standing)
        self.scheduler = Lanes(lambda: check_scores(self.versions.live), self.metrics.batch_ran, one_core)
        self.admission = Admission(options.max_queue, self.scheduler.backlog)
        self.versions.is_overloaded = lambda: self.admission.is_crowded
        self.metrics.watch(self.versions, self.scheduler, self.admission)
        self.mishaps = Mishaps(self._store)
        self.metrics.registry.register(self.mishaps)
        self.warm = False
        self.failure: Exception | None = None  # what stopped the warm-up
        self.after_warm_up: Callable[[], None] = lambda: None  # whether it worked or not

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warms up in the background, so that the probes answer meanwhile."""
        chores = self._keep_up(), self._store.keep_tidy(), _keep_returning_memory()
        background = [asyncio.create_task(chore) for chore in chores]
        try:
            yield
        finally:
            for task in background:
                task.cancel()
            self.scheduler.close()
            self.versions.close()
            self._store.close()

    def require_live(self) -> None:
        if fault := self.failure or self.scheduler.fault:
            raise Unavailable(str(fault))

    def require_ready(self) -> None:
        self.require_live()
        if not self.warm:
            raise Unavailable("the model is warming up")

    def store_for(self, exchange: Exchange) -> ThreadedStore:
        """The only way to stored data, so no route can forget to ask."""
        if exchange.refusal:
            raise Forbidden(exchange.refusal)
        return self._store

    async def write(self, exchange: Exchange, change: Callable[[Store], Reply], items: bool = False) -> Reply:
        """Change stored data, which may be `items`. Once this returns, the next ranking counts the change."""

        def change_and_count(store: Store) -> Reply:
            outcome = change(store)
            # The change is stored, so the caller must hear that. The upkeep then counts it.
            with suppress(StoreError):
                self.versions.catch_up(items)
            return outcome

        return await self.store_for(exchange).call(change_and_count)

    # A lone process has nothing to do in these three. One of several workers has.

    async def catch_up(self) -> None:
        """Take in every write that this server has acknowledged."""

    @asynccontextmanager
    async def swapping(self) -> AsyncIterator[None]:
        """Wraps a swap or a split. At its end, the whole server has switched."""
        yield

    async def collector(self) -> Collector:
        """The whole server's metrics."""
        return self.metrics.registry

    async def rank(
        self,
        request: Request,
        exchange: Exchange,
        render: Callable[[Ranker, Job, Scores], Reply],
        preview: Lineup | None = None,
    ) -> Reply:
        timeout_ms = request.timeout_ms or DEFAULT_TIMEOUT_MS
        while True:
            self.require_ready()
            served, routed = (lineup := preview or self.versions.lineup).route(request)
            routed, (history, attributes) = await self._stored_for(served, routed, exchange, timeout_ms)
            if preview or lineup is self.versions.lineup:  # or a swap came while the store was read
                break
        if request.user is not None and served.may_hold_erased_users:
            raise Unavailable("user: the store has not answered since the start, so its erasures are unknown")
        job = (ranker := served.ranker).resolve(routed, history, attributes=attributes)
        exchange.finished("parse")
        (entry,) = await self._scored(ranker, [job.query], exchange, timeout_ms)
        exchange.finished("queue", entry.started)
        because = None
        if job.explained and not entry.reply.exception():
            explanation = ranker.explanation(job, entry.reply.result())
            again = await self._scored(ranker, explanation.queries, exchange, timeout_ms)
            because = explanation.because(one.reply.result() for one in again)
        exchange.finished("compute")
        self.metrics.resolved(job, served.follower if ranker.counters else None)
        if job.query.features is not None and (features := ranker.scorer.stages.features):
            self.mishaps.features.arrived(features, job.query.features)
        if job.unknown_actions:
            self.mishaps.unknown_actions.met(job.unknown_actions, ranker.settings.actions)
        if lineup.shares:
            self.metrics.by_version.ranked(ranker.version, job, exchange.stages, entry.reply.exception())
        found = entry.reply.result()
        return render(ranker, job, found if because is None else found._replace(because=because))

    async def _scored(
        self, ranker: Ranker, queries: list[Query], exchange: Exchange, timeout_ms: int
    ) -> list[Entry]:
        """Queue the queries, and return their entries once all are done."""
        deadline = exchange.arrived + timeout_ms / 1000
        entries = [self.scheduler.submit(ranker.scorer, query) for query in queries]
        try:
            for entry in entries:
                while (left := deadline - time.perf_counter()) > 0:
                    if await entry.done_within(min(left, _GLANCE_SECONDS)):
                        break
                    if await exchange.client_left():
                        raise ClientLeft("the client left")
                else:
                    raise TimedOut(f"timeout_ms: no ranking within {timeout_ms} ms")
        finally:
            for entry in entries:
                entry.scheduler.withdraw(entry)
        return entries

    async def _stored_for(
        self, served: Served, request: Request, exchange: Exchange, timeout_ms: int
    ) -> tuple[Request, StoredUser]:
        if request.user is None:
            return served.stored_for(request)
        store = self.store_for(exchange)  # counters are stored data too
        exchange.finished("parse")
        if request.exclude_shown is None and (stored := served.users.at_once(request.user)):
            found = request, stored
        else:
            try:
                async with asyncio.timeout(exchange.arrived + timeout_ms / 1000 - time.perf_counter()):
                    found = await store.call(lambda _: served.stored_for(request))
            except TimeoutError:
                raise TimedOut("timeout_ms: the store did not answer in time") from None
            except StoreError:
                if not served.ranker.counters or request.exclude_shown is not None:
                    raise
                found = request, served.users.last_known(request.user)  # the counters hold their labels
        exchange.finished("store")
        return found

    async def _keep_up(self) -> None:
        try:
            await self.versions.warm_up()
            await asyncio.to_thread(compile_readers)
            self.warm = True
            _log.info("Ready, with %s", str(self.versions.lineup))
        except Exception as error:
            self.failure = error
        self.after_warm_up()
        await self.versions.follow_pin()


async def _keep_returning_memory() -> None:
    """Or else the server would stay as large as its worst burst of requests."""
    while True:
        await asyncio.sleep(_RETURN_MEMORY_SECONDS)
        await asyncio.to_thread(release_freed_memory)


def compile_readers() -> None:
    read_request(b"{}")
    json_size.warm_up()
