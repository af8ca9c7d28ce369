"""The later part of a workload with slates, as calls to a server."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from threading import Event
from typing import Any, NamedTuple

import httpx

from .workloads import Workload

SLATES_A_SECOND, _SLATES_A_CALL = 50, 10

Body = dict[str, Any]


class Slate(NamedTuple):
    impression: Body
    clicks: list[Body]


def slates(work: Workload) -> list[Slate]:
    found, label = [], work.labels[0]
    for name, own in groupby(work.rows[work.cut :].itertuples(), lambda row: row.slate):
        first, *_ = rows = list(own)
        shared, context = (
            {"user": first.user, "timestamp": first.time},
            {work.keywords["context"]: first.context},
        )
        impression = shared | {"id": name, "items": [row.item for row in rows], "context": context}
        clicked = [row.item for row in rows if getattr(row, label)]
        clicks = [shared | {"item": item, "action": label, "impression": name} for item in clicked]
        found.append(Slate(impression, clicks))
    return found


def connect(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def post(client: httpx.Client, route: str, body: Body) -> Body:
    reply = client.post(f"/v1/{route}", json=body)
    if reply.is_error:
        raise RuntimeError(f"/v1/{route} gave {reply.status_code}: {reply.text}")
    return reply.json()


def store(client: httpx.Client, route: str, records: list[Body]) -> None:
    if (stored := post(client, route, {route: records})["stored"]) != len(records):
        raise RuntimeError(f"/v1/{route} stored {stored} of {len(records)}")


def report(client: httpx.Client, some: Sequence[Slate], clicks_only: bool = False) -> None:
    """A next-item version has no use for what was shown, and takes the clicks as plain events."""
    clicks = [click for slate in some for click in slate.clicks]
    if clicks_only:
        clicks = [{key: click[key] for key in ("user", "item", "timestamp")} for click in clicks]
    else:
        store(client, "impressions", [slate.impression for slate in some])
    store(client, "events", clicks)


def replay(client: httpx.Client, some: Sequence[Slate]) -> list[float]:
    """The score of each row. The slates of one moment are all ranked before any is reported."""
    scores = []
    for _, together in groupby(some, lambda slate: slate.impression["timestamp"]):
        for shown, _ in (moment := list(together)):
            body = {key: shown[key] for key in ("user", "context", "timestamp")} | {
                "candidates": shown["items"]
            }
            ranked = {entry["item"]: entry["score"] for entry in post(client, "rank", body)["items"]}
            scores += [ranked[item] for item in shown["items"]]
        report(client, moment)
    return scores


class Feed:
    """Reports slates to one server at a steady rate, each once."""

    def __init__(self, url: str, pending: Sequence[Slate], clicks_only: bool) -> None:
        self._url, self._pending, self._clicks_only = url, pending, clicks_only
        self._sent, self._seconds = 0, 0.0

    @property
    def rate(self) -> float:
        """Slates a second: below SLATES_A_SECOND if the server fell behind, or the slates ran out."""
        return self._sent / self._seconds

    @contextmanager
    def flowing(self) -> Iterator[None]:
        stop = Event()
        with connect(self._url) as client, ThreadPoolExecutor(1) as thread:
            started, sending = time.monotonic(), thread.submit(self._send, client, stop)
            try:
                yield
            finally:
                stop.set()
            sending.result()
            self._seconds += time.monotonic() - started

    def _send(self, client: httpx.Client, stop: Event) -> None:
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()) and self._sent < len(self._pending):
            some = self._pending[self._sent : self._sent + _SLATES_A_CALL]
            report(client, some, self._clicks_only)
            self._sent, due = self._sent + len(some), due + _SLATES_A_CALL / SLATES_A_SECOND
