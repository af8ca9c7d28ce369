"""Stored items in Redis. Python merges a change, and a script writes it only if nobody came between.

jagrank:items            hash by id: the JSON of a StoredItem
jagrank:item-revisions   sorted set of ids, by the number of each one's last change
jagrank:item-count       of those that have a record
"""

import json
import random
import threading
import time
from typing import Any

from ....models.requests.items import Edits, StoredItem, edited
from ...errors import Unavailable
from ..records import as_json
from ..store import FORMAT, added_by, require_room
from .scripts import STORED_FORMAT

ITEMS, REVISIONS, COUNT = "jagrank:items", "jagrank:item-revisions", "jagrank:item-count"
_TRIES, _PAUSE_SECONDS = 20, 0.002
_NEWEST = f"tonumber(redis.call('ZRANGE', '{REVISIONS}', -1, -1, 'WITHSCORES')[2] or 0)"
# How many gain a record, then for each item: its id, what it held, and what it is to hold.
_SWAP = f"""
for n = 2, #ARGV, 3 do
    if (redis.call('HGET', '{ITEMS}', ARGV[n]) or '') ~= ARGV[n + 1] then return 0 end
end
redis.call('SETNX', '{STORED_FORMAT}', {FORMAT})
redis.call('INCRBY', '{COUNT}', ARGV[1])
local revision = {_NEWEST}
for n = 2, #ARGV, 3 do
    revision = revision + 1
    redis.call('HSET', '{ITEMS}', ARGV[n], ARGV[n + 2])
    redis.call('ZADD', '{REVISIONS}', revision, ARGV[n])
end
return 1
"""
# The revision after which the page starts, and its size. One text is far quicker to read than many.
_PAGE = f"""
local found = redis.call(
    'ZRANGEBYSCORE', '{REVISIONS}', '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
local rows = {{}}
for n = 1, #found, 2 do
    local stored = redis.call('HGET', '{ITEMS}', found[n])
    rows[#rows + 1] = '[' .. found[n + 1] .. ',' .. cjson.encode(found[n]) .. ',' .. stored:sub(2)
end
return {{{_NEWEST}, '[' .. table.concat(rows, ',') .. ']'}}
"""


class RedisItems:
    def __init__(self) -> None:
        self._editing = threading.Lock()  # so that only other servers can come between

    def edit(self, client: Any, edits: Edits) -> int:
        ids = list({item for item, _ in edits})
        with self._editing:
            for tried in range(_TRIES):
                held = dict(zip(ids, client.hmget(ITEMS, ids) if ids else (), strict=True))
                before = {item: StoredItem(*json.loads(text)) for item, text in held.items() if text}
                if not (changed := edited(before, edits)):
                    return 0
                if (added := added_by(before, changed)) > 0:
                    require_room(added, int(client.get(COUNT) or 0))
                swaps = (
                    part for item, now in changed.items() for part in (item, held[item] or "", as_json(now))
                )
                if client.eval(_SWAP, 0, added, *swaps):
                    return len(changed)
                time.sleep(random.uniform(0, _PAUSE_SECONDS * tried))
        raise Unavailable("other servers keep changing these items; try again")


def read_rows(client: Any, after: int, limit: int) -> tuple[int, list[list[Any]]]:
    """The newest revision; and rows of a revision, an id, and the fields of a StoredItem."""
    newest, rows = client.eval(_PAGE, 0, after, limit)
    return newest, json.loads(rows)
