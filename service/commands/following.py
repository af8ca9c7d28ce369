"""`jagrank import -`: storing events and impressions as they come on standard input."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from queue import Queue
from typing import Any

from pydantic import ValidationError
from typer import echo

from ...models.errors import InputError, RequestError
from ...models.stores.pins import UNPINNED, Pin, Pins
from ...models.stores.store import Event, Impression, Store
from ..http.routes.bodies import NewEvent, NewImpression, worded
from ..wire.bodies import MAX_BODY_BYTES, parse_json

_LINES_PER_BATCH = 500
_SYNONYMS = {"user_id": "user", "item_id": "item"}


def follow(flags: Mapping[str, Any], store: Store, folder: Path | None) -> None:
    """A batch is whatever came while the last one was stored, so a quiet stream waits for nothing."""
    if given := [name for name, value in flags.items() if value is not None]:
        raise InputError(
            f"--{given[0].replace('_', '-')} says how to read a file; a line of - is as in the HTTP API"
        )
    lines: Queue[bytes | None] = Queue(4 * _LINES_PER_BATCH)
    threading.Thread(target=_read_lines, args=(lines,), daemon=True).start()
    done, number, has_ended, pins = Counter[str](), 0, False, folder and Pins(store, folder)
    try:
        while not has_ended:
            batch = [lines.get(), *(lines.get() for _ in range(min(lines.qsize(), _LINES_PER_BATCH - 1)))]
            has_ended = batch[-1] is None
            _store(enumerate(filter(None, batch), number + 1), store, pins.read() if pins else UNPINNED, done)
            number += len(batch)
    finally:
        echo(
            f"Stored {done['events']:,} events and {done['impressions']:,} impressions; "
            f"skipped {done['bad']:,} bad lines."
        )


def _read_lines(lines: Queue[bytes | None]) -> None:
    """Queue each line of standard input, and then None.

    Of a line that is too long, only the start is kept.
    """
    try:
        while line := sys.stdin.buffer.readline(MAX_BODY_BYTES):
            lines.put(line)
            while line and not line.endswith(b"\n"):
                line = sys.stdin.buffer.readline(MAX_BODY_BYTES)
    finally:
        lines.put(None)


def _store(lines: Iterable[tuple[int, bytes]], store: Store, pin: Pin, done: Counter[str]) -> None:
    events, impressions, now = list[tuple[str, Event]](), list[Impression](), round(time.time(), 6)
    for number, line in lines:
        try:
            new = _parsed(line) if line.strip() else None
        except RequestError as error:
            echo(f"Skipped line {number}: {error}", err=True)
            done["bad"] += 1
            continue
        if isinstance(new, NewImpression):
            impressions.append(new.as_stored(new.model_version or pin.version_for(new.user or None), now))
        elif new:
            events.append(new.as_stored(new.action, now))
    done["impressions"] += store.add_impressions(impressions) if impressions else 0
    done["events"] += store.append(events, counted=True) if events else 0


def _parsed(line: bytes) -> NewEvent | NewImpression:
    if not isinstance(given := parse_json(line), dict):
        raise RequestError("it must be a JSON object")
    fields = {_SYNONYMS.get(name, name): value for name, value in given.items()}
    try:
        return (NewImpression if "items" in fields else NewEvent).model_validate(fields)
    except ValidationError as error:
        mistake = error.errors()[0]
        raise RequestError(worded({**mistake, "loc": ("line", *mistake["loc"])})) from None
