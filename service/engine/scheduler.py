"""Packing waiting requests into batches, and running those.

There is no wait timer: a batch is whatever has queued by the end of the event loop's turn, up to the token
budget. A batch has a fixed cost in Python, so one for each arrival would take that time from the loop.
A thread runs the batches. On a single core it could only take turns with the event loop, so there the loop
runs the short ones itself.
"""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..errors import ServiceError, Unavailable

if TYPE_CHECKING:
    from ...models.scoring.batch import Query
    from ...models.scoring.scorer import Prepared, Scores

_RECHECK_SECONDS = 1.0
_STALL_SECONDS = 120.0
_SHORT_SECONDS = 0.02  # for so long, a batch may hold up the event loop
_AHEAD_TOKENS = 4_096  # a few dozen requests; a queue seldom reaches a GPU's whole budget
_log = logging.getLogger(__name__)


class Engine(Protocol):
    """What the scheduler needs of a `Scorer`, which is one model version. A batch never mixes two."""

    token_budget: int
    prepares_ahead: bool  # whether `prepare` starts anything that is worth overlapping with `compute`

    def tokens(self, query: Query, /) -> int: ...
    def expect(self, query: Query, /) -> int: ...
    def forget(self, ticket: int, /) -> None: ...
    def prepare(self, queries: Sequence[Query], /) -> Prepared: ...
    def compute(self, prepared: Prepared, /) -> Sequence[Scores]: ...
    def release(self, prepared: Prepared, /) -> None: ...


@dataclass(eq=False, slots=True)
class Entry:
    scheduler: Scheduler
    engine: Engine
    query: Query
    tokens: int
    ticket: int
    reply: asyncio.Future[Scores]
    started: float = 0.0  # when its batch began to compute
    _waking: asyncio.Future[None] | None = None

    async def done_within(self, seconds: float) -> bool:
        """`asyncio.wait` on the reply, but a turn of the loop sooner."""
        if not self.reply.done():
            loop = self.reply.get_loop()
            self._waking, timer = loop.create_future(), loop.call_later(seconds, self.wake)
            try:
                await self._waking
            finally:
                timer.cancel()
        return self.reply.done()

    def wake(self) -> None:
        if self._waking and not self._waking.done():
            self._waking.set_result(None)


class _Batch(NamedTuple):
    entries: list[Entry]
    prepared: Future[Prepared] | None = None


class Scheduler:
    def __init__(
        self, canary: Callable[[], object], on_batch: Callable[[list[Entry]], None], one_core: bool = False
    ) -> None:
        """`canary` is work that only a broken device fails. `on_batch` sees each batch that succeeds."""
        self._canary, self._on_batch = canary, on_batch
        self._one_core, self._threads_turn, self._loop_is_called = one_core, False, False
        self._seconds_a_token = math.inf  # in the last batch
        self._queue: OrderedDict[Entry, None] = OrderedDict()
        self._queued_tokens = self._computed = self._delivered = 0
        self._ahead: _Batch | None = None
        self._busy_since: float | None = None
        self._fault: str | None = None
        self._closing = False
        self._changed = threading.Condition()
        self._packer = ThreadPoolExecutor(1, "jagrank-prepare")
        self._worker = threading.Thread(target=self._work, name="jagrank-compute", daemon=True)
        self._worker.start()
        self.thread_id = self._worker.native_id or 0

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def fault(self) -> str | None:
        since = self._busy_since
        stalled = since is not None and time.perf_counter() - since > _STALL_SECONDS
        return "the device has not finished its batch" if stalled else self._fault

    def backlog(self) -> int:
        """Queued requests, and results that the event loop has not come back for."""
        return len(self._queue) + self._computed - self._delivered

    def submit(self, engine: Engine, query: Query) -> Entry:
        """Call on the event loop; await the entry's `reply`, or `withdraw` it."""
        reply = asyncio.get_running_loop().create_future()
        entry = Entry(self, engine, query, max(1, engine.tokens(query)), engine.expect(query), reply)
        with self._changed:
            self._queue[entry] = None
            self._queued_tokens += entry.tokens
            self._look_ahead()
            if self._threads_turn:
                self._changed.notify()
            else:
                self._call_loop()
        return entry

    def withdraw(self, entry: Entry) -> None:
        """Harmless for an entry that is running or done."""
        if entry.reply.cancel():
            with self._changed:
                if entry in self._queue:
                    self._remove(entry)

    def close(self) -> None:
        """Finish what was accepted."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._worker.join()
        self._packer.shutdown()

    def _work(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        """The life of one batch. False once closed and drained."""
        with self._changed:
            self._busy_since = None
            patience = _RECHECK_SECONDS if self._fault else None
            self._changed.wait_for(
                lambda: self._thread_has_work() or (self._fault and not patience), patience
            )
            batch, self._ahead = self._ahead or _Batch(self._take()), None
            self._busy_since = time.perf_counter()
            self._look_ahead()
            self._threads_turn = bool(self._queue)
        if batch.entries:
            outcomes = self._run(batch)
            self._computed += len(outcomes)
            batch.entries[0].reply.get_loop().call_soon_threadsafe(self._deliver, batch.entries, outcomes)
        if self._fault:
            self._check_device()
        return bool(batch.entries) or not self._closing

    def _thread_has_work(self) -> bool:
        return bool((self._queue and self._threads_turn) or self._ahead or self._closing)

    def _call_loop(self) -> None:
        """Have the event loop start a batch, once every request of this turn has queued."""
        if not self._loop_is_called:
            self._loop_is_called = True
            asyncio.get_running_loop().call_soon(self._step_on_loop)

    def _step_on_loop(self) -> None:
        self._loop_is_called = False
        with self._changed:
            if not self._queue:
                return
            waits = next(iter(self._queue)).engine.prepares_ahead  # for a GPU, or for a cache's rows
            is_long = self._queued_tokens * self._seconds_a_token > _SHORT_SECONDS
            if waits or is_long or not self._one_core:
                self._threads_turn = True
                self._changed.notify()
                return
            entries = self._take()
        _settle(entries, self._run(_Batch(entries)))
        if self._fault:
            with self._changed:
                self._changed.notify()  # the thread looks for the fault's end
        if self._queue:
            self._call_loop()

    def _look_ahead(self) -> None:
        """While one batch computes, prepare the next, once it is worth running without later arrivals."""
        if self._busy_since is not None and self._queue and not self._ahead:
            engine = next(iter(self._queue)).engine
            if engine.prepares_ahead and self._queued_tokens >= min(engine.token_budget, _AHEAD_TOKENS):
                entries = self._take()
                self._ahead = _Batch(entries, self._packer.submit(engine.prepare, [e.query for e in entries]))

    def _take(self) -> list[Entry]:
        """The oldest request, and the next ones for its version, up to the budget. One always fits."""
        entries, tokens = [], 0
        for entry in self._queue:
            if entries and entry.engine is not entries[0].engine:
                continue
            tokens += entry.tokens
            if entries and tokens > entry.engine.token_budget:
                break
            entries.append(entry)
        for entry in entries:
            self._remove(entry)
        return entries

    def _remove(self, entry: Entry) -> None:
        del self._queue[entry]
        self._queued_tokens -= entry.tokens
        entry.engine.forget(entry.ticket)

    def _run(self, batch: _Batch) -> Sequence[Scores | Exception]:
        """A result or an exception for each entry."""
        entries, engine, started = batch.entries, batch.entries[0].engine, time.perf_counter()
        for entry in entries:
            entry.started = started
        try:
            prepared = (
                batch.prepared.result() if batch.prepared else engine.prepare([e.query for e in entries])
            )
            try:
                results = engine.compute(prepared)
            finally:
                engine.release(prepared)
            self._seconds_a_token = (time.perf_counter() - started) / sum(entry.tokens for entry in entries)
            self._on_batch(entries)
        except Exception:
            _log.exception("a batch of %d failed", len(entries))
        else:
            return results
        self._check_device()
        if self._fault or len(entries) == 1:
            failure = Unavailable if self._fault else ServiceError
            return [failure(self._fault or "the model failed on this request") for _ in entries]
        # Alone, a request that breaks the model harms nobody else.
        return [self._run(_Batch([entry]))[0] for entry in entries]

    def _check_device(self) -> None:
        try:
            self._canary()
        except Exception as error:
            self._fault = f"the device is failing ({type(error).__name__})"
        else:
            self._fault = None

    def _deliver(self, entries: list[Entry], outcomes: Sequence[Scores | Exception]) -> None:
        self._delivered += len(outcomes)
        _settle(entries, outcomes)


def _settle(entries: list[Entry], outcomes: Sequence[Scores | Exception]) -> None:
    for entry, outcome in zip(entries, outcomes, strict=True):
        if not entry.reply.done():
            if isinstance(outcome, Exception):
                entry.reply.set_exception(outcome)
            else:
                entry.reply.set_result(outcome)
            entry.wake()
