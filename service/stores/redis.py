"""The shared store. A user's events are a sorted set, scored by time; their ids are a set beside it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...models.errors import InputError
from ..errors import Unavailable
from .store import FORMAT, MAX_EVENTS, PATIENCE_SECONDS, Event, require_format

_EVENTS, _IDS = "jagrank:events:", "jagrank:ids:"
_FORMAT, _PIN, _ARRIVALS = "jagrank:format", "jagrank:pin", "jagrank:arrivals"
_ARRIVAL_DIGITS = 16

# A script runs whole, with nothing in between. A member starts with its arrival number, which orders ties.
_APPEND = f"""
local arrival, added = redis.call('INCRBY', KEYS[1], #ARGV / 3) - #ARGV / 3, 0
redis.call('SETNX', KEYS[2], {FORMAT})
for n = 1, #ARGV / 3 do
    local events, ids, id = KEYS[2 * n + 1], KEYS[2 * n + 2], ARGV[3 * n]
    if id == '' or redis.call('SADD', ids, id) == 1 then
        local member = string.format('%0{_ARRIVAL_DIGITS}d', arrival + n) .. ARGV[3 * n - 1]
        added = added + redis.call('ZADD', events, ARGV[3 * n - 2], member)
    end
end
for n = 1, #ARGV / 3 do
    while redis.call('ZCARD', KEYS[2 * n + 1]) > {MAX_EVENTS} do
        local id = cjson.decode(redis.call('ZPOPMIN', KEYS[2 * n + 1])[1]:sub({_ARRIVAL_DIGITS + 1}))[4]
        if id ~= cjson.null then redis.call('SREM', KEYS[2 * n + 2], id) end
    end
end
return added
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            # No retries: an append whose reply was lost may have been stored.
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=PATIENCE_SECONDS,
                socket_connect_timeout=PATIENCE_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise InputError(f"--store: {error}") from error
        self._append, self._checked = self._redis.register_script(_APPEND), False

    def append(self, events: Sequence[tuple[str, Event]]) -> int:
        keys, arguments = [_ARRIVALS, _FORMAT], []
        for user, event in events:
            keys += _EVENTS + user, _IDS + user
            arguments += (
                "-inf" if event.timestamp is None else event.timestamp,
                json.dumps(event),
                event.id or "",
            )
        with self._connected():
            return self._append(keys, arguments)

    def history(self, user: str) -> list[Event]:
        with self._connected():
            members = self._redis.zrange(_EVENTS + user, 0, -1)
        return list(map(Event._make, json.loads(f"[{','.join(m[_ARRIVAL_DIGITS:] for m in members)}]")))

    def erase(self, user: str) -> int:
        with self._connected():
            return (
                self._redis.pipeline().zcard(_EVENTS + user).delete(_EVENTS + user, _IDS + user).execute()[0]
            )

    def users(self) -> Iterator[str]:
        with self._connected():
            keys = set(self._redis.scan_iter(f"{_EVENTS}*", count=1_000))
        return (key.removeprefix(_EVENTS) for key in sorted(keys))

    def pin(self) -> str | None:
        with self._connected():
            return self._redis.get(_PIN)

    def set_pin(self, pin: str) -> None:
        with self._connected():
            self._redis.pipeline().setnx(_FORMAT, FORMAT).set(_PIN, pin).execute()

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if not self._checked:
                require_format(int(self._redis.get(_FORMAT) or FORMAT))
                self._checked = True
            yield
        except redis.RedisError as error:
            self._checked = False
            raise Unavailable(f"cannot use the Redis store: {error}") from error
