"""Backing a store up while a server writes to it, and restoring that to each kind of store."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

from jagrank.models import InputError
from jagrank.models.stores import open_store
from jagrank.service import Client
from jagrank.service.errors import Conflict

from .. import Row
from ..serving.over_http import redis_server
from .commands import jagrank, served, small_model

_EVENTS_A_CALL = 100


def under_load(folder: Path, quick: bool) -> Iterator[Row]:
    if not shutil.which("redis-server"):
        print("Skipping backup: it needs the program redis-server.", file=sys.stderr)
        return
    model, file = small_model(folder), folder / "backup"
    with redis_server(folder) as port:
        url = f"redis://127.0.0.1:{port}"
        targets = {"sqlite": str(folder / "restored.db"), "redis": f"{url}/1"}
        for source, location in {"sqlite": str(folder / "store.db"), "redis": url}.items():
            with served(model, "--store", location, "--allow-lossy-store") as server:
                before, seconds = _back_up(server, location, file, 500 if quick else 50_000)
                refused = _refused(file, location)
            (cut_off := folder / "cut-off").write_bytes(file.read_bytes()[:-100])
            for target, place in targets.items():
                restore = jagrank("restore", file, "--allow-lossy-store", store=place)
                yield {
                    "from": source,
                    "to": target,
                    "refused_under_a_server": refused,
                    "refused_cut_off": _refused(cut_off, place),
                    "acknowledged": before,
                    "lost": len(set(map(str, range(before))) - _stored(place)),
                    "backup_seconds": seconds,
                    "restore_seconds": restore.seconds,
                }


def _back_up(server: Client, location: str, file: Path, least: int) -> tuple[int, float]:
    """Returns how many events were acknowledged before it began, and its seconds."""
    done, acknowledged = threading.Event(), 0

    def write() -> None:
        nonlocal acknowledged
        for start in count(0, _EVENTS_A_CALL):
            if done.is_set():
                return
            acknowledged += server.add_events(
                [{"user": n % 5_000, "item": n} for n in range(start, start + _EVENTS_A_CALL)]
            )

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            while (before := acknowledged) < least and not writer.done():
                time.sleep(0.01)
            seconds = jagrank("backup", store=location, out=file).seconds
        finally:
            done.set()
        writer.result()
    return before, seconds


def _refused(file: Path, location: str) -> bool:
    try:
        jagrank("restore", file, "--allow-lossy-store", store=location)
    except (InputError, Conflict):
        return True
    return False


def _stored(location: str) -> set[str]:
    with closing(open_store(location, Path())) as store:
        return {event.item for user in store.users() for event in store.history(user)}
