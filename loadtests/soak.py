"""Holds a server at twice its capacity, with writes, chores, bad clients and a kill -9, and judges it.

    python loadtests/soak.py MODEL [--log FILE] [--seconds 600] [-- FLAGS OF jagrank serve]

It starts its own server, on loopback and on a copy of the folder.
"""

import argparse
import asyncio
import gc
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvloop
from chores import Site, stock_up
from load import MAX_IN_FLIGHT, Load
from slow_clients import IDLE_SECONDS
from traffic import Body, rank_requests
from verdict import OVERLOAD, Check, Crash, Record, judge

from jagrank.models import InputError
from jagrank.models.stores.sqlite.store import SqliteStore
from jagrank.service.releases.stored_logs import stored_items

_CONCURRENCIES = (16, 64, 192)  # tried for the peak
_START_SECONDS = 600
_KILL_SECONDS = 0.5


async def overload(load: Load, seconds: float) -> tuple[float, Record]:
    """The peak, in requests a second, and what happened beyond it."""
    peak = 0.0
    gc.freeze()  # the bodies are many objects, and walking them would delay the schedule
    for callers in _CONCURRENCIES:
        goodput = (await load.closed_loop(callers, min(10, seconds / 8))).goodput
        print(f"{callers} callers get {goodput:,.0f} replies/s.", flush=True)
        peak = max(peak, goodput)
    if not peak:
        raise InputError(f"no request succeeded; the statuses were {dict(load.record.statuses)}")
    print(f"Offering {OVERLOAD * peak:,.0f} requests/s for {seconds:g} s.", flush=True)
    return peak, await load.open_loop(OVERLOAD * peak, seconds)


async def kill_at_work(load: Load, server: subprocess.Popen[bytes]) -> None:
    asyncio.get_running_loop().call_later(_KILL_SECONDS, server.kill)
    await load.closed_loop(_CONCURRENCIES[1], _KILL_SECONDS + 0.05)


@contextmanager
def server_on(folder: Path, store: Path, flags: list[str]) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """A ready server and its port."""
    log = store.with_name("server.log")
    command = [
        sys.executable,
        "-m",
        "jagrank.service",
        "serve",
        folder,
        "--keep-alive",
        str(IDLE_SECONDS),
        *flags,
    ]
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


def stored_ids(path: Path) -> set[str]:
    if not path.exists():
        return set()
    with closing(SqliteStore(path)) as store:
        events = {event.id or "" for user in store.users() for event in store.history(user)}
        impressions = {impression.id for impression, _ in store.impressions()}
        return events | impressions | {item for item, _ in stored_items(store)}


async def soak(model: Path, bodies: list[Body], seconds: float, flags: list[str]) -> list[Check]:
    with tempfile.TemporaryDirectory(prefix="jagrank-soak-") as scratch:
        folder, path = Path(scratch, "model"), Path(scratch, "store.db")
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns("store.db*"))
        with server_on(folder, path, flags) as (server, port):
            load = Load(site := Site(port, folder, path), bodies)
            await stock_up(site)
            peak, record = await overload(load, seconds)
            exit_code = server.poll()
            await kill_at_work(load, server)
        with server_on(folder, path, flags) as (_, port):
            again = Site(port, folder, path)
            status = (await again.ask("/v1/rank", {"user": "user-0"})).status
            again.connections.close()
        return judge(peak, record, Crash(exit_code, status, site.acknowledged, stored_ids(path)))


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
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * MAX_IN_FLIGHT), most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is never left behind
    try:
        bodies = rank_requests(given.log, given.candidates)
        checks = uvloop.run(soak(given.model, bodies, given.seconds, serve_flags))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    for passed, condition, figures in checks:
        print(f"{'ok' if passed else 'FAILED':<7}{condition:<38}{figures}".rstrip())
    sys.exit(not all(check.passed for check in checks))


if __name__ == "__main__":
    main()
