"""One worker: the service, and what it does so that callers cannot tell it from its siblings."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from prometheus_client.registry import Collector

from ...models.errors import InputError, StoreError
from ...models.stores.pins import Pin
from ...models.stores.store import Store
from ..core import Reply, Service
from ..engine.versions import Standing
from ..errors import Unavailable
from ..exchange import Exchange
from ..http.server import Server, tune_interpreter
from ..options import ServeOptions
from .commons import Commons, Note
from .line import HEARTBEAT_SECONDS, WorkerEnd
from .stamps import StampFollower
from .totals import Figures, Totals, counts_in, figures_of

_REPORT, _FOLLOW = "report", "follow"
_REPORT_SECONDS = 2
_log = logging.getLogger(__name__)


def work(
    options: ServeOptions, commons: Commons, standing: Standing | None, seat: int, line: WorkerEnd
) -> None:
    """A worker's whole life."""
    try:
        server = Server(worker := Worker(options, commons, standing, seat, line))
        signal.signal(signal.SIGTERM, lambda *_: server.stop())
        tune_interpreter()
        server.run_on(line)
        if worker.failure:
            raise worker.failure
    except (InputError, StoreError) as error:
        _log.error("Worker %d cannot serve: %s", seat, error)
        sys.exit(1)
    finally:
        if os.getppid() != commons.supervisor_pid:
            commons.close()


class Worker(Service):
    def __init__(
        self, options: ServeOptions, commons: Commons, standing: Standing | None, seat: int, line: WorkerEnd
    ) -> None:
        self._commons, self._seat, self._line = commons, seat, line
        self._inherited: Figures = []
        if note := commons.note(seat):
            standing, self._inherited = Standing(*map(Pin.read, note.pins)), counts_in(note.figures)
        super().__init__(options, standing, one_core=True)
        self.versions.saves = seat == 0  # the others' checkpoints would be the same
        self._stamps = StampFollower(commons.feed_stamp, commons.items_stamp, self.versions)
        self._warmed = asyncio.Event()
        self.after_warm_up = self._warmed.set

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running():
            taking_part = asyncio.create_task(self._take_part())
            taking_part.add_done_callback(self._stop_if_failed)
            try:
                yield
            finally:
                taking_part.cancel()
                self._leave_note()

    async def write(self, exchange: Exchange, change: Callable[[Store], Reply], items: bool = False) -> Reply:
        outcome = await super().write(exchange, change, items)
        self._commons.feed_stamp.renew()
        if items:
            self._commons.items_stamp.renew()
        return outcome

    async def catch_up(self) -> None:
        if self.warm:
            await self._stamps.catch_up()

    @asynccontextmanager
    async def swapping(self) -> AsyncIterator[None]:
        with self._commons.swap_lock():
            yield
            ordered = self.versions.standing.followed.nonce
            # One that gives no answer follows the pin before it serves again.
            if behind := sum(answer not in (ordered, None) for answer in await self._ask_all(_FOLLOW)):
                raise Unavailable(
                    f"the pin is set, but {behind} of {len(self._commons.seats)} workers have not switched; "
                    "they keep trying, and the log has the cause"
                )

    async def collector(self) -> Collector:
        return await asyncio.to_thread(self._add_up, await self._ask_all(_REPORT, _REPORT_SECONDS))

    async def _take_part(self) -> None:
        await self._warmed.wait()
        if self.failure:
            raise self.failure
        with closing(await self._commons.answer(self._seat, self._reply_to)):
            await self.versions.follow()  # a swap that came before could not tell this worker
            while True:
                self._leave_note()
                if not self.scheduler.fault:
                    self._line.beat()
                await asyncio.sleep(HEARTBEAT_SECONDS)

    def _stop_if_failed(self, taking_part: asyncio.Task[None]) -> None:
        if not taking_part.cancelled() and isinstance(error := taking_part.exception(), Exception):
            self.failure = error
            signal.raise_signal(signal.SIGTERM)

    async def _ask_all(self, question: str, seconds: float | None = None) -> list[str | None]:
        asking = (self._commons.ask(seat, question, seconds) for seat in self._commons.seats)
        return await asyncio.gather(*asking)

    async def _reply_to(self, question: str) -> str:
        if question == _FOLLOW:
            await self.versions.follow()
        self._leave_note()
        return self.versions.standing.followed.nonce or "unpinned"

    def _leave_note(self) -> None:
        figures = figures_of(self.metrics.registry)
        if self._inherited:
            figures = figures_of(Totals([figures, self._inherited]))
        pins = [pin.text() for pin in self.versions.standing]
        with suppress(OSError):  # a full disk should not stop the rankings
            self._commons.leave_note(self._seat, Note(os.getpid(), pins, figures))

    def _add_up(self, answers: list[str | None]) -> Totals:
        notes = [(self._commons.note(seat), answer) for seat, answer in enumerate(answers)]
        figures = [note.figures if answer else counts_in(note.figures) for note, answer in notes if note]
        pids = [note.pid for note, answer in notes if note and answer]
        name = "jagrank_workers"
        totals = Totals([*figures, [(name, "Workers that answered", "gauge", [(name, {}, len(pids))])]])
        totals.count_memory_once([self._commons.supervisor_pid, *pids])
        return totals
