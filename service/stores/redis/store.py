"""The calls of a store, as Redis commands. The keys are described beside the scripts that write them."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ....models.errors import InputError
from ....models.feed import user_key
from ....models.requests.items import Edits
from ...errors import Unavailable
from ..checkpoints import DRAFT_SECONDS, Checkpoints
from ..records import (
    ERASED,
    as_json,
    counted_text,
    fact_text,
    label_text,
    labels_on,
    read_all,
    read_events,
    read_feed,
)
from ..store import (
    FORMAT,
    IMPRESSIONS_PER_PAGE,
    MAX_EVENTS,
    PATIENCE_SECONDS,
    PIN,
    Event,
    Feed,
    Impression,
    ItemPage,
    Label,
    SplitHistory,
    removals_per_call,
    require_format,
)
from . import scripts
from .items import RedisItems, read_rows

_ITEM_OF_EVENT = re.compile(rf'\n.{{{scripts.ARRIVAL_DIGITS}}}\[("[^"\\]*(?:\\.[^"\\]*)*")')
SERVER_NAME = "jagrank-server"  # of a server's connection


class RedisStore:
    def __init__(self, url: str, pin: str = PIN) -> None:
        self.url, self._pin = url, scripts.PREFIX + pin
        self._text, self._binary = Connection(url, decode=True), Connection(url, decode=False)
        self._checkpoints = _RedisCheckpoints(self._binary)
        self._items = RedisItems()

    def append(self, events: Sequence[tuple[str, Event]], counted: bool = False) -> int:
        now, arguments = time.time(), []
        for user, event in events:
            if event.impression is not None:
                more = as_json((str(user_key(user)), label_text(event), event.impression))
            else:
                more = as_json((str(user_key(user)), counted_text(event, now))) if counted else ""
            moment = "-inf" if event.timestamp is None else event.timestamp
            arguments += user, moment, as_json(event), event.id or "", more
        return self._text.run(scripts.APPEND, now, *arguments)

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        with self._text.client() as client:
            members = client.zrange(scripts.EVENTS + user, -newest, -1)
        return read_events(read_all([member[scripts.ARRIVAL_DIGITS :] for member in members]))

    def split_history(self, user: str, newest: int) -> SplitHistory:
        older, members = self._text.run(scripts.SPLIT_HISTORY, user, newest)
        events = read_events(
            read_all(member[scripts.ARRIVAL_DIGITS :] for member in members.split("\n") if member)
        )
        if not older:
            return SplitHistory(b"", None, events)
        oldest = Event(*json.loads(older.partition("\n")[0][scripts.ARRIVAL_DIGITS :]))
        items = read_all(_ITEM_OF_EVENT.findall(f"\n{older}"))
        return SplitHistory(b"\xff".join([*map(str.encode, items), b""]), oldest.timestamp, events)

    def edit_items(self, edits: Edits) -> int:
        with self._text.client() as client:
            return self._items.edit(client, edits)

    def items(self, after: int, limit: int) -> ItemPage:
        with self._text.client() as client:
            newest, rows = read_rows(client, after, limit)
        return ItemPage.of(rows, after, newest)

    def add_impressions(self, impressions: Sequence[Impression], keep_seconds: float) -> int:
        arguments: list[object] = [time.time(), keep_seconds, removals_per_call(len(impressions))]
        for id, user, items, context, moment, version in impressions:
            arguments += user, user_key(user), id, *map(as_json, (float(moment), items, context, version))
        return self._text.run(scripts.ADD_IMPRESSIONS, *arguments)

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        cursor = "-inf", "0"
        while page := self._text.run(scripts.IMPRESSIONS_PAGE, *cursor, IMPRESSIONS_PER_PAGE):
            for id, user, record, labels in page:
                arrival, *fields = record.split("\n")
                moment, items, context, version = read_all(fields)
                impression, cursor = Impression(id, user, items, context, moment, version), (moment, arrival)
                yield impression, labels_on(impression, labels)

    def newest_impression(self) -> float | None:
        with self._text.client() as client:
            newest = client.zrange(scripts.SHOWN_SLATES, -1, -1, withscores=True)
        return newest[0][1] if newest else None

    def feed(self, after: int, limit: int) -> Feed:
        with self._text.client() as client:
            both = client.pipeline().zrangebyscore(scripts.FEED, after + 1, "+inf", 0, limit)
            members, newest = both.get(scripts.POSITION).execute()
        entries = [(position, key, fact) for position, _, key, fact in (m.split(" ", 3) for m in members)]
        return read_feed(entries, after, int(newest or 0))

    def erase(self, user: str) -> int:
        now, key = time.time(), user_key(user)
        return self._text.run(scripts.ERASE, now, user, key, fact_text(ERASED, now, str(key)))

    def finish_erasures(self) -> None:
        """Redis's files are its operator's: rewriting them is an administrator's command."""

    def erased(self, since: float) -> list[int]:
        with self._text.client() as client:
            return list(map(int, client.zrangebyscore(scripts.ERASED_USERS, since, "+inf")))

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        self._checkpoints.save(name, position, data)

    def saved_counts(self, name: str) -> tuple[int, bytes] | None:
        return self._checkpoints.load(name)

    def users(self) -> Iterator[str]:
        with self._text.client() as client:
            keys = set(client.scan_iter(f"{scripts.EVENTS}*", count=1_000))
        return (key.removeprefix(scripts.EVENTS) for key in sorted(keys))

    def pin(self) -> str | None:
        with self._text.client() as client:
            return client.get(self._pin)

    def set_pin(self, pin: str) -> None:
        with self._text.client() as client:
            client.pipeline().setnx(scripts.STORED_FORMAT, FORMAT).set(self._pin, pin).execute()

    def pins(self) -> dict[str, str]:
        with self._text.client() as client:
            keys = client.scan_iter(f"{scripts.PREFIX}{PIN}*", count=10_000)
            return {key.removeprefix(scripts.PREFIX): client.get(key) for key in keys}

    def mark_served(self) -> None:
        with self._text.client() as client, suppress(redis.ResponseError):  # a proxy may lack the command
            client.client_setname(SERVER_NAME)

    def close(self) -> None:
        self._text.close()
        self._binary.close()


class Connection:
    """Checks the stored format on first use, and again after an error."""

    def __init__(self, url: str, decode: bool, checks: bool = True) -> None:
        try:
            # No retries: an append whose reply was lost may have been stored.
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=decode,
                socket_timeout=PATIENCE_SECONDS,
                socket_connect_timeout=PATIENCE_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise InputError(f"--store: {error}") from error
        self._scripts: dict[str, Any] = {}
        self._checks, self._checked = checks, False

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            if self._checks and not self._checked:
                require_format(stored := int(self._redis.get(scripts.STORED_FORMAT) or FORMAT))
                if stored < FORMAT:
                    self._redis.eval(scripts.UPGRADE, 0)
                self._checked = True
            yield self._redis
        except redis.RedisError as error:
            self._checked = False
            raise Unavailable(f"cannot use the Redis store: {error}") from error

    def run(self, script: str, *arguments: object) -> Any:
        with self.client() as client:
            if script not in self._scripts:
                self._scripts[script] = client.register_script(script)
            return self._scripts[script](args=arguments)

    def close(self) -> None:
        self._redis.close()


class _RedisCheckpoints(Checkpoints):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _write(self, token: str, number: int, chunk: memoryview) -> None:
        with self._connection.client() as client:
            draft = scripts.DRAFT + token
            client.pipeline().rpush(draft, chunk).expire(draft, DRAFT_SECONDS).execute()

    def _publish(self, name: str, token: str, position: int, count: int) -> bool:
        return bool(self._connection.run(scripts.PUBLISH, name, token, position, count))

    def _tidy(self, token: str) -> None:
        with self._connection.client() as client:
            client.unlink(scripts.DRAFT + token)

    def _find(self, name: str) -> tuple[str, int, int] | None:
        with self._connection.client() as client:
            saved = client.hget(scripts.COUNTS, name)
        if saved is None:
            return None
        token, position, count, *_ = saved.decode().split()
        return token, int(position), int(count)

    def _read(self, token: str, number: int) -> bytes | None:
        with self._connection.client() as client:
            return client.lindex(scripts.CHUNKS + token, number)
