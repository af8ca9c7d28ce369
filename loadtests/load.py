"""The callers of a soak: rankings and writes, on a schedule or as fast as they are answered."""

import asyncio
import itertools
import json
import random
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

from chores import CHORES, Chore, Site
from connections import Connections, Reply, encode
from slow_clients import SlowClients
from traffic import TOP_K, Body, fault_in
from verdict import Record

MAX_IN_FLIGHT = 8_192
_USERS = 10_000
_EVENT_SHARE = _STORED_SHARE = 0.05
_IMPRESSION_SHARE = _VANISHING_SHARE = _CHECKED_SHARE = 0.02
_TICK_SECONDS = 0.005
_PRIVATE_BYTES = re.compile(rb'jagrank_memory_bytes\{kind="private"\} (\S+)')


class Load:
    """The callers of one server. What they see goes into `record`."""

    def __init__(self, site: Site, bodies: list[Body]) -> None:
        self._site, self._port, self._connections, self.record = site, site.port, site.connections, Record()
        self._requests = [(body, encode("/v1/rank", body)) for body in bodies]
        self._chance, self._ids = random.Random(0), map(str, itertools.count())
        self._unclicked: Body | None = None  # a label for the newest impression
        self._in_flight = 0

    async def closed_loop(self, callers: int, seconds: float) -> Record:
        def keep_calling() -> None:
            if time.monotonic() < start + seconds:
                self._call(then=keep_calling)

        self.record, start = Record(), time.monotonic()
        for _ in range(callers):
            keep_calling()
        await self._drain()
        self.record.seconds = time.monotonic() - start
        return self.record

    async def open_loop(self, rate: float, seconds: float) -> Record:
        """Requests leave on schedule, whether or not earlier ones were answered."""
        self.record, start, due = Record(seconds), time.monotonic(), 0

        async def every(period: float, step: Callable[[], Awaitable[None]]) -> None:
            while time.monotonic() < start + seconds:
                await asyncio.gather(step(), asyncio.sleep(min(period, start + seconds - time.monotonic())))

        async with SlowClients(self._port, self.record) as slow, asyncio.TaskGroup() as tasks:
            tasks.create_task(every(0.25, self._probe))
            tasks.create_task(every(1, self._read_memory))
            tasks.create_task(every(1, slow.arrive))
            for name, (period, chore) in CHORES.items():
                self.record.chores[name] = Counter()
                tasks.create_task(every(period, partial(self._do, name, chore)))
            while (elapsed := time.monotonic() - start) < seconds:
                sent, due = due, int(rate * elapsed)
                # What does not fit is never sent, and the check of the offered load shows that.
                for _ in range(min(due - sent, MAX_IN_FLIGHT - self._in_flight)):
                    self._call()
                    if self._chance.random() < _VANISHING_SHARE:
                        self._vanish()
                await asyncio.sleep(_TICK_SECONDS)
            await self._drain()
            self.record.overtime = time.monotonic() - start - seconds
        self._connections.close()
        return self.record

    def _call(self, then: Callable[[], object] = lambda: None) -> None:
        """With callbacks, as a task for each request would take more from the server's cores."""
        (body, request), draw, written = self._chance.choice(self._requests), self._chance.random(), None
        if draw < _EVENT_SHARE + _IMPRESSION_SHARE:
            kind, record = self._event(body) if draw < _EVENT_SHARE else self._impression(body)
            written, request = record["id"], encode(f"/v1/{kind}", {kind: [record]})
        elif draw < _EVENT_SHARE + _IMPRESSION_SHARE + _STORED_SHARE:
            stored = {"user": self._user(), "candidates": body.get("candidates"), "top_k": TOP_K}
            request = encode("/v1/rank", stored)

        def note(reply: Reply) -> None:
            if reply.status == 200 and written:
                self._site.acknowledged.add(written)
            elif (
                reply.status == 200
                and draw > 1 - _CHECKED_SHARE
                and (fault := fault_in(json.loads(reply.body), body))
            ):
                self.record.wrong_replies[fault] += 1
            self.record.statuses[reply.status] += 1
            self._in_flight -= 1
            then()

        self._in_flight += 1
        self._connections.send(request, note)

    def _user(self) -> str:
        return f"user-{self._chance.randrange(_USERS)}"

    def _event(self, body: Body) -> tuple[str, Body]:
        event, self._unclicked = (
            self._unclicked or {"user": self._user(), "item": body["history"][-1]["item"]},
            None,
        )
        return "events", event | {"id": next(self._ids)}

    def _impression(self, body: Body) -> tuple[str, Body]:
        items = body.get("candidates") or [event["item"] for event in body["history"]]
        shown = {"id": next(self._ids), "user": self._user(), "items": items[:TOP_K]}
        self._unclicked = {"user": shown["user"], "item": items[0], "impression": shown["id"]}
        return "impressions", shown

    def _vanish(self) -> None:
        """Half of them leave in the middle of the body, and half while they wait for the reply."""

        def note(reply: Reply) -> None:
            self.record.vanished += not reply.status
            caller.close()

        _, request = self._chance.choice(self._requests)
        # On its own connection: one that was refused in mid-body could carry nothing more.
        caller = Connections(self._port)
        caller.send(self._chance.choice((request, request[:-20])), note, self._chance.random() / 20)

    async def _drain(self) -> None:
        while self._in_flight:
            await asyncio.sleep(_TICK_SECONDS)

    async def _probe(self) -> None:
        for probe in "live", "ready":
            with closing(Connections(self._port)) as fresh:  # as an orchestrator does
                start, reply = time.monotonic(), await fresh.ask(encode(f"/health/{probe}"))
                self.record.probes.append(time.monotonic() - start if reply.status == 200 else float("inf"))

    async def _read_memory(self) -> None:
        if found := _PRIVATE_BYTES.search((await self._connections.ask(encode("/metrics"))).body):
            self.record.memory.append(float(found[1]))

    async def _do(self, name: str, chore: Chore) -> None:
        statuses = self.record.chores[name]
        status = await chore(self._site, statuses.total())
        statuses[status] += 1
