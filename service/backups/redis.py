"""Copying the Redis store out, and back in. `models.stores.redis.keys` describes its layout.

Redis has no snapshot to read from. But all that it stores is numbered, so a dump notes the last numbers as it
begins, reads a few users at a time, and leaves out whatever has a later one.
"""

import json
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from ...models.errors import StoreError
from ...models.feed import FIRST_USER_KEY
from ...models.stores.records import as_json, label_text, moment_of, read_all, read_events
from ...models.stores.redis import items as redis_items
from ...models.stores.redis import keys, scripts
from ...models.stores.redis.checkpoints import RedisCheckpoints
from ...models.stores.redis.connection import Connection
from ...models.stores.redis.keys import ARRIVAL_DIGITS, PREFIX
from ...models.stores.redis.store import RedisStore, record_fields, servers_of
from ...models.stores.redis.upgrade import old_pin_names
from ...models.stores.rewrites import REWRITE_SETTINGS
from ...models.stores.store import FORMAT, RESTORING, SPAN, Event, require_format
from ..errors import Conflict
from .archive import POSITION, ROWS_PER_BATCH, Batch, Decisions, counts_of, portable

_USERS_PER_CALL = 50


class RedisContents:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def dump(self) -> Iterator[Batch]:
        with self._connect() as text, text.client() as client, self._connect(decode=False) as binary:
            if not (stored := client.get(keys.STORED_FORMAT)):
                raise StoreError("that Redis database holds no jagrank store")
            require_format(int(stored))
            yield from counts_of(client.hkeys(keys.COUNTS), RedisCheckpoints(binary).load)
            at_once = client.pipeline().mget(keys.ARRIVALS, keys.POSITION, keys.LAST_ERASURE)
            numbers, erased = at_once.zrange(keys.ERASED_USERS, 0, -1, withscores=True).execute()
            arrival, position, last_erasure = (int(number or 0) for number in numbers)
            yield Batch("settings", list(_read_settings(client).items()))
            yield Batch(POSITION, [(position,)])
            first = last_erasure - len(erased) + 1  # only the last one's position is kept, or needed
            yield Batch("erasures", [(at, int(key), when) for at, (key, when) in enumerate(erased, first)])
            yield from _read_feed(client, position)
            yield from _read_items(text)
            yield from _read_attributes_and_merges(client)
            users = sorted({*_named(client, keys.EVENTS), *_named(client, keys.IMPRESSIONS)})
            for start in range(0, len(users), _USERS_PER_CALL):
                yield from _read_users(client, users[start : start + _USERS_PER_CALL], arrival)

    def decisions(self) -> Decisions:
        with self._connect() as text, text.client() as client:
            require_format(int(client.get(keys.STORED_FORMAT) or 0) or FORMAT)  # half a restore will do
            erased = client.zrange(keys.ERASED_USERS, 0, -1, withscores=True)
            return Decisions(_read_settings(client), {int(key): moment for key, moment in erased})

    @contextmanager
    def unserved(self) -> Iterator[None]:
        with self._connect(require_durable=self._store.require_durable) as text, text.client() as client:
            if servers_of(client):
                raise Conflict("a server is using that Redis store; stop every one first")
        yield

    def replace(self, batches: Iterable[Batch]) -> None:
        with self._connect() as text, text.client() as client:
            client.set(keys.STORED_FORMAT, RESTORING)  # so that nobody takes half a store for a whole one
            # The decisions stay throughout, so that a restore which is cut short does not lose them.
            if settings := _read_settings(client):
                client.hset(keys.SETTINGS, mapping=settings)
            client.hdel(keys.SETTINGS, *REWRITE_SETTINGS)
            staying = keys.STORED_FORMAT, keys.SETTINGS, keys.ERASED_USERS
            old = [PREFIX + name for name in _named(client, PREFIX) if PREFIX + name not in staying]
            for start in range(0, len(old), ROWS_PER_BATCH):
                client.unlink(*old[start : start + ROWS_PER_BATCH])
            writer = _Writer(client.pipeline(transaction=False))
            for kind, rows in batches:
                for row in rows:
                    getattr(writer, kind)(*row)
                writer.pipeline.execute()
            if writer.spans:
                client.zadd(keys.SPANS, writer.spans)
            client.mset({keys.ARRIVALS: writer.last_arrival, keys.STORED_FORMAT: FORMAT})

    def _connect(self, decode: bool = True, require_durable: bool = False) -> closing[Connection]:
        """It takes a store of any format as it is."""
        return closing(Connection(self._store.url, decode, checks=False, require_durable=require_durable))


def _read_settings(client: Any) -> dict[str, str]:
    old_pins = {name: client.get(PREFIX + name) for name in old_pin_names(client)}
    return portable(old_pins | client.hgetall(keys.SETTINGS))


def _named(client: Any, prefix: str) -> set[str]:
    return {key.removeprefix(prefix) for key in client.scan_iter(f"{prefix}*", count=ROWS_PER_BATCH)}


def _read_feed(client: Any, last: int) -> Iterator[Batch]:
    after = 0
    while entries := client.zrangebyscore(keys.FEED, after + 1, last, 0, ROWS_PER_BATCH):
        parts = (entry.split(" ", 3) for entry in entries)
        rows = [(int(position), float(arrived), int(key), fact) for position, arrived, key, fact in parts]
        yield Batch("feed", rows)
        after = rows[-1][0]


def _read_items(connection: Connection) -> Iterator[Batch]:
    """One that changes meanwhile comes twice, and the later counts."""
    found, after = {}, 0
    while rows := redis_items.read_rows(connection, after, ROWS_PER_BATCH)[1]:
        found |= {row[1]: row for row in rows}
        after = rows[-1][0]
    rows = sorted(found.values())
    return (Batch("items", rows[at : at + ROWS_PER_BATCH]) for at in range(0, len(rows), ROWS_PER_BATCH))


def _read_attributes_and_merges(client: Any) -> Iterator[Batch]:
    for user in sorted(_named(client, keys.USER)):
        attributes = {name: json.loads(text) for name, text in client.hgetall(keys.USER + user).items()}
        yield Batch("users", [(user, as_json(attributes))])
    for target in sorted(_named(client, keys.MERGED_USERS)):
        yield Batch(
            "merges", [(target, source) for source in sorted(client.smembers(keys.MERGED_USERS + target))]
        )


def _read_users(client: Any, users: list[str], last: int) -> Iterator[Batch]:
    events, impressions, labels = [], [], []
    for user, (members, slates) in zip(
        users, client.eval(scripts.READ_USERS, 1, keys.STORED_FORMAT, *users), strict=True
    ):
        late = set()
        own = read_events(read_all(member[ARRIVAL_DIGITS:] for member in members))
        for member, event in zip(members, own, strict=True):
            if (arrival := int(member[:ARRIVAL_DIGITS])) <= last:
                events.append((arrival, user, *event))
            else:
                late.add((event.impression, label_text(event)))
        for id, record, its_labels, since in slates:
            waiting_since = arrived = float(since or time.time())  # format 2 has no time for an impression
            if record and (arrival := int(record[:ARRIVAL_DIGITS])) <= last:
                *fields, details = record_fields(record)
                impressions.append((arrival, id, user, *fields, arrived, details))
                waiting_since = None
            labels += [(user, id, label, waiting_since) for label in its_labels if (id, label) not in late]
    yield from (Batch("events", events), Batch("impressions", impressions), Batch("labels", labels))


class _Writer:
    """A method for each kind, which takes one row."""

    def __init__(self, pipeline: Any) -> None:
        self.pipeline, self.last_arrival = pipeline, 0
        self._has_plain_events = False
        self.spans: dict[int, float] = {}  # the newest moment in each

    def settings(self, name: str, value: str) -> None:
        self.pipeline.hset(keys.SETTINGS, name, value)

    def position(self, position: int) -> None:
        self.pipeline.set(keys.POSITION, position)

    def events(self, arrival: int, user: str, *fields: Any) -> None:
        moment = "-inf" if (event := Event(*fields)).timestamp is None else event.timestamp
        self.pipeline.zadd(keys.EVENTS + user, {self._padded(arrival) + as_json(event): moment})
        if event.id is not None:
            self.pipeline.sadd(keys.IDS + user, event.id)
        if event.impression is None and not self._has_plain_events:
            self._has_plain_events = True
            self.pipeline.set(keys.PLAIN_EVENTS, 1)

    def impressions(
        self,
        arrival: int,
        id: str,
        user: str,
        items: str,
        context: str,
        moment: float,
        version: int | None,
        arrived: float,
        details: str | None,
    ) -> None:
        record = (
            self._padded(arrival),
            as_json(moment),
            items,
            context,
            as_json(version),
            *filter(None, [details]),
        )
        self.pipeline.hset(keys.IMPRESSIONS + user, id, "\n".join(record))
        self.pipeline.zadd(keys.SHOWN_SLATES, {record[0] + _slate(user, id): moment})
        self.pipeline.zadd(keys.ARRIVED, {record[0] + _slate(user, id): arrived})

    def labels(self, user: str, id: str, label: str, waiting_since: float | None) -> None:
        self.pipeline.sadd(keys.LABELS + _slate(user, id), label)
        if waiting_since is not None:
            self.pipeline.zadd(keys.AWAITED, {_slate(user, id): waiting_since}, nx=True)
            self.pipeline.sadd(f"{keys.AWAITED}:{user}", id)

    def users(self, user: str, attributes: str) -> None:
        for name, value in json.loads(attributes).items():
            self.pipeline.hset(keys.USER + user, name, as_json(value))

    def merges(self, target: str, source: str) -> None:
        self.pipeline.sadd(keys.MERGED_USERS + target, source).sadd(keys.MERGED_INTO + source, target)

    def feed(self, position: int, arrived: float, key: int, fact: str) -> None:
        self.pipeline.zadd(keys.FEED, {f"{position} {arrived} {key} {fact}": position})
        self.spans[position // SPAN] = max(self.spans.get(position // SPAN, -math.inf), moment_of(fact))
        if key >= FIRST_USER_KEY:
            self.pipeline.rpush(f"{keys.FED}{key}", position)

    def items(self, revision: int, item: str, record: str | None, learned: str | None) -> None:
        self.pipeline.hset(keys.ITEMS, item, as_json((record, learned)))
        self.pipeline.zadd(keys.REVISIONS, {item: revision}).incrby(keys.ITEM_COUNT, int(record is not None))

    def erasures(self, position: int, key: int, moment: float) -> None:
        self.pipeline.zadd(keys.ERASED_USERS, {key: moment}).set(keys.LAST_ERASURE, position)

    def _padded(self, arrival: int) -> str:
        self.last_arrival = max(self.last_arrival, arrival)
        return f"{arrival:0{ARRIVAL_DIGITS}d}"


def _slate(user: str, id: str) -> str:
    return f"{len(user.encode())}:{user}{id}"
