"""The service behind the routes: a request's way from parsed fields to a ranking."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from ..models.ranker import Ranker
from ..models.request import Request
from ..models.resolve import Job
from ..models.scorer import Scores
from ..models.selfcheck import check_scores
from .admission import Admission
from .errors import ClientLeft, Forbidden, TimedOut, Unavailable
from .exchange import Exchange
from .metrics import Metrics
from .options import ServeOptions
from .scheduler import Scheduler
from .stores import open_store
from .stores.threaded import ThreadedStore
from .versions import Versions

Reply = TypeVar("Reply")
_GLANCE_SECONDS = 0.25  # how often a waiting request looks whether its client is still there
_log = logging.getLogger(__name__)


class Service:
    def __init__(self, options: ServeOptions) -> None:
        """Loads the model, or raises InputError."""
        self.options, self.metrics = options, Metrics()
        self._store = ThreadedStore(open_store(options.store, options.folder), options.max_queue)
        self.versions = Versions(options, self._store)
        self.scheduler = Scheduler(
            options.max_queue, lambda: check_scores(self.versions.live), self.metrics.batch_ran
        )
        self.admission = Admission(self.scheduler)
        self.metrics.watch(self.versions, self.scheduler, self.admission)
        self.warm = False
        self.failure: Exception | None = None  # what stopped the warm-up
        self.after_warm_up: Callable[[], None] = lambda: None  # whether it worked or not

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warms up in the background, so that the probes answer meanwhile."""
        background = asyncio.create_task(self._keep_up())
        try:
            yield
        finally:
            background.cancel()
            self.scheduler.close()
            self._store.close()
            self.versions.live.scorer.table.close()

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

    async def rank(
        self, request: Request, exchange: Exchange, render: Callable[[Ranker, Job, Scores], Reply]
    ) -> Reply:
        deadline = exchange.arrived + request.timeout_ms / 1000
        if request.user is not None:
            request = await self._with_stored_history(request, request.user, exchange, deadline)
        self.require_ready()
        ranker = self.versions.live
        job = ranker.resolve(request)
        exchange.finished("parse")
        entry = self.scheduler.submit(ranker.scorer, job.query)
        try:
            while (left := deadline - time.perf_counter()) > 0:
                if await entry.done_within(min(left, _GLANCE_SECONDS)):
                    break
                if await exchange.client_left():
                    raise ClientLeft("the client left")
            else:
                raise TimedOut(f"timeout_ms: no ranking within {request.timeout_ms} ms")
        finally:
            self.scheduler.withdraw(entry)
        exchange.finished("queue", entry.started)
        exchange.finished("compute")
        self.metrics.resolved(job)
        return render(ranker, job, entry.reply.result())

    async def _with_stored_history(
        self, request: Request, user: str, exchange: Exchange, deadline: float
    ) -> Request:
        exchange.finished("parse")
        try:
            async with asyncio.timeout(deadline - time.perf_counter()):
                events = await self.store_for(exchange).call(lambda store: store.history(user))
        except TimeoutError:
            raise TimedOut(f"timeout_ms: the store did not answer within {request.timeout_ms} ms") from None
        exchange.finished("store")
        return request.after(events)

    async def _keep_up(self) -> None:
        try:
            await self.versions.warm_up()
            self.warm = True
            _log.info("Ready, with version %d", self.versions.live.version)
        except Exception as error:
            self.failure = error
        self.after_warm_up()
        await self.versions.follow_pin()
