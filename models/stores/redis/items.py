"""Stored items in Redis. Python merges a change, and a script writes it only if nobody came between."""

import json
import random
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...errors import StoreError
from ...requests.items import Edits, StoredItem, edited
from ..records import as_json
from ..store import added_by, require_room
from . import keys, scripts
from .connection import Connection

_TRIES, _PAUSE_SECONDS = 20, 0.002


class Swaps(NamedTuple):
    added: int  # how many items gain a record
    items: list[tuple[str, str, str]]  # each an id, what it held, and what it is to hold


class RedisItems:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._editing = threading.Lock()  # so that only other servers can come between

    def edit(self, edits: Edits, write: Callable[[Swaps], int | None]) -> int:
        """`write` runs a script that makes the swaps, and gives None if another write came between."""
        with self._editing:
            for tried in range(_TRIES):
                if (outcome := write(self._swaps_for(edits))) is not None:
                    return outcome
                time.sleep(random.uniform(0, _PAUSE_SECONDS * tried))
        raise StoreError("other servers keep changing these items; try again")

    def _swaps_for(self, edits: Edits) -> Swaps:
        ids = list({item for item, _ in edits})
        with self._connection.client() as client:
            held = dict(zip(ids, client.hmget(keys.ITEMS, ids) if ids else (), strict=True))
            before = {item: StoredItem(*json.loads(text)) for item, text in held.items() if text}
            changed = edited(before, edits)
            if (added := added_by(before, changed)) > 0:
                require_room(added, int(client.get(keys.ITEM_COUNT) or 0))
        return Swaps(added, [(item, held[item] or "", as_json(now)) for item, now in changed.items()])


def read_rows(connection: Connection, after: int, limit: int) -> tuple[int, list[list[Any]]]:
    """The newest revision; and rows of a revision, an id, and the fields of a StoredItem."""
    newest, rows = connection.run(scripts.ITEMS_PAGE, after, limit)
    return newest, json.loads(rows)
