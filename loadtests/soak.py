"""Holds a server at twice its capacity, with events, swaps and vanishing clients, and judges how it fares.

    python loadtests/soak.py MODEL [--log FILE] [--seconds 600] [-- FLAGS OF jagrank serve]

It starts its own server, on loopback and on a copy of the folder.
"""

import argparse
import asyncio
import gc
import itertools
import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvloop
from connections import Connections, Reply, encode
from traffic import TOP_K, Body, fault_in, rank_requests
from verdict import OVERLOAD, Check, Record, judge

from jagrank.models import InputError
from jagrank.service.stores.sqlite import SqliteStore

_CONCURRENCIES = (16, 64, 192)  # tried for the peak
_MAX_IN_FLIGHT = 8_192
_USERS = 10_000
_EVENT_SHARE = _STORED_SHARE = 0.05
_VANISHING_SHARE = _CHECKED_SHARE = 0.02
_TICK_SECONDS = 0.005
_START_SECONDS = 600
_PRIVATE_BYTES = re.compile(rb'jagrank_memory_bytes\{kind="private"\} (\S+)')


class Load:
    """The callers of one server. What they see goes into `record`."""

    def __init__(self, port: int, bodies: list[Body]) -> None:
        self._port, self._connections, self.record = port, Connections(port), Record()
        self._requests = [(body, encode("/v1/rank", body)) for body in bodies]
        self._chance, self._event_ids = random.Random(0), map(str, itertools.count())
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
        versions = itertools.cycle(
            json.loads((await self._connections.ask(encode("/v1/models"))).body)["versions"]
        )
        self.record, start, due = Record(seconds), time.monotonic(), 0

        async def every(period: float, chore: Callable[[], Awaitable[None]]) -> None:
            while time.monotonic() < start + seconds:
                await asyncio.gather(chore(), asyncio.sleep(period))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(every(0.25, self._probe))
            tasks.create_task(every(1, self._read_memory))
            tasks.create_task(every(min(15, seconds / 4), lambda: self._swap(next(versions))))
            while (elapsed := time.monotonic() - start) < seconds:
                sent, due = due, int(rate * elapsed)
                # What does not fit is never sent, and the check of the offered load shows that.
                for _ in range(min(due - sent, _MAX_IN_FLIGHT - self._in_flight)):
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
        (body, request), draw, event = self._chance.choice(self._requests), self._chance.random(), None
        if draw < _EVENT_SHARE + _STORED_SHARE:
            user = f"user-{self._chance.randrange(_USERS)}"
            if draw < _EVENT_SHARE:
                event = {"user": user, "item": body["history"][-1]["item"], "id": next(self._event_ids)}
                request = encode("/v1/events", {"events": [event]})
            else:
                request = encode(
                    "/v1/rank", {"user": user, "candidates": body.get("candidates"), "top_k": TOP_K}
                )

        def note(reply: Reply) -> None:
            if reply.status == 200 and event:
                self.record.acknowledged.add(event["id"])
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

    async def _swap(self, version: int) -> None:
        reply = await self._connections.ask(encode("/v1/models/load", {"version": version}))
        self.record.swaps[reply.status] += 1


async def overload(port: int, bodies: list[Body], seconds: float) -> tuple[float, Record]:
    """The peak, in requests a second, and what happened beyond it."""
    load, peak = Load(port, bodies), 0.0
    gc.freeze()  # the bodies are many objects, and walking them would delay the schedule
    for callers in _CONCURRENCIES:
        goodput = (await load.closed_loop(callers, min(10, seconds / 8))).goodput
        print(f"{callers} callers get {goodput:,.0f} replies/s.", flush=True)
        peak = max(peak, goodput)
    if not peak:
        raise InputError(f"no request succeeded; the statuses were {dict(load.record.statuses)}")
    print(f"Offering {OVERLOAD * peak:,.0f} requests/s for {seconds:g} s.", flush=True)
    return peak, await load.open_loop(OVERLOAD * peak, seconds)


@contextmanager
def server_on(folder: Path, store: Path, flags: list[str]) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """A ready server and its port. It ends by kill -9, which acknowledged events must survive."""
    log = store.with_name("server.log")
    command = [sys.executable, "-m", "jagrank.service", "serve", folder, *flags]
    command += ["--host", "127.0.0.1", "--port", "0", "--store", store]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAGRANK_")}
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env=environment) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not (ready := re.search(r"Listening on \S+:(\d+).*Ready", log.read_text(), re.DOTALL)):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise InputError("the server did not start")
                time.sleep(0.1)
            yield process, int(ready[1])
        finally:
            process.kill()
            complaints = [line for line in log.read_text().splitlines() if "INFO" not in line]
            sys.stderr.writelines(f"server: {line}\n" for line in complaints[-40:])


def soak(model: Path, bodies: list[Body], seconds: float, flags: list[str]) -> list[Check]:
    with tempfile.TemporaryDirectory(prefix="jagrank-soak-") as scratch:
        folder, path = Path(scratch, "model"), Path(scratch, "store.db")
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns("store.db*"))
        with server_on(folder, path, flags) as (server, port):
            peak, record = uvloop.run(overload(port, bodies, seconds))
            exit_code = server.poll()
        with closing(SqliteStore(path)) as store:
            users = store.users() if path.exists() else ()
            stored = {event.id or "" for user in users for event in store.history(user)}
    return judge(peak, record, stored, exit_code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="the model folder; it is left as it is")
    parser.add_argument("--log", help="the event log to replay; by default, the demo's simulated shop")
    parser.add_argument("--candidates", type=int, default=100, help="in a request; 0 ranks the catalogue")
    parser.add_argument("--seconds", type=float, default=600, help="of overload (600)")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, serve_flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if not 4 <= given.seconds <= 86_400 or given.candidates < 0:
        parser.error("--seconds must be from 4 to 86,400, and --candidates not negative")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * _MAX_IN_FLIGHT), most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is never left behind
    try:
        checks = soak(given.model, rank_requests(given.log, given.candidates), given.seconds, serve_flags)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    for passed, condition, figures in checks:
        print(f"{'ok' if passed else 'FAILED':<7}{condition:<38}{figures}".rstrip())
    sys.exit(not all(check.passed for check in checks))


if __name__ == "__main__":
    main()
