"""The calls of a store, as Redis commands. `keys` describes their layout."""

import json
import math
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import redis

from ...feed import user_key
from ...requests.items import Edits
from ..records import (
    MERGED,
    as_json,
    context_text,
    counted_text,
    details_text,
    erasure_text,
    fact_text,
    label_text,
    labels_on,
    read_all,
    read_events,
    read_feed,
    read_impression,
)
from ..store import (
    IMPRESSIONS_PER_PAGE,
    MAX_EVENTS,
    Added,
    Event,
    Feed,
    Impression,
    ItemPage,
    Label,
    Size,
    SplitHistory,
    StoredImpression,
    merged_id,
)
from . import keys, scripts, user_scripts
from .checkpoints import RedisCheckpoints
from .connection import Connection, lossy_settings
from .items import RedisItems, Swaps, read_rows
from .rewrite import Rewrites

_ITEM_OF_EVENT = re.compile(rf'\n.{{{keys.ARRIVAL_DIGITS}}}\[("[^"\\]*(?:\\.[^"\\]*)*")')
_SERVER_NAME = "jagrank-server"  # of a server's connection. Its notes follow, after commas


class RedisStore:
    is_local = False

    def __init__(self, url: str, require_durable: bool = False) -> None:
        self.url, self.require_durable = url, require_durable
        self._text = Connection(url, decode=True, require_durable=require_durable)
        self._binary = Connection(url, decode=False)
        # One thread at a time uses it, so it is a single connection, and has a single name.
        self._named, self._marking = Connection(url, decode=True, checks=False), threading.Lock()
        self._checkpoints, self._items = RedisCheckpoints(self._binary), RedisItems(self._text)
        self._rewrites = Rewrites(self._checkpoints)

    def append(
        self,
        events: Sequence[tuple[str, Event]],
        counted: bool = False,
        edits: Edits = (),
        added: Added | None = None,
    ) -> int:
        now, arguments = time.time(), []
        for user, event in events:
            if event.impression is not None:
                more = as_json((label_text(event), event.impression))
            else:
                more = as_json([counted_text(event, now)]) if counted else ""
            moment = "-inf" if event.timestamp is None else event.timestamp
            arguments += user, user_key(user), moment, as_json(event), event.id or "", more

        def write(swaps: Swaps) -> Any:
            return self._text.run(scripts.APPEND, as_json(swaps), now, *arguments)

        written: Any = self._items.edit(edits, write) if edits else write(Swaps(0, []))
        versions = dict(json.loads(written))
        if added is not None:
            added |= versions
        return len(versions)

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        with self._text.client() as client:
            members = client.zrange(keys.EVENTS + user, -newest, -1)
        return read_events(read_all([member[keys.ARRIVAL_DIGITS :] for member in members]))

    def revision(self, user: str) -> int | None:
        with self._text.client() as client:
            found = client.hget(keys.USER_REVISIONS, user)
        return found and int(found)

    def delete_event(self, user: str, id: str) -> int:
        with self._text.client() as client:
            members = client.zrange(keys.EVENTS + user, 0, -1)
        events = read_events(read_all(member[keys.ARRIVAL_DIGITS :] for member in members))
        for member, event in zip(members, events, strict=True):
            if event.id == id:
                own = member, id, label_text(event), event.impression or "", event.timestamp or 0.0
                return self._text.run(user_scripts.DELETE_EVENT, time.time(), user, user_key(user), *own)
        return 0

    def merge(self, source: str, target: str) -> int:
        fact = fact_text(MERGED, now := time.time(), as_json([user_key(source)]))
        return self._text.run(
            user_scripts.MERGE, now, source, target, user_key(target), fact, merged_id("", source)
        )

    def describe_users(self, users: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        changes = ((user, name, as_json(value)) for user, own in users for name, value in own.items())
        self._text.run(user_scripts.DESCRIBE, *chain.from_iterable(changes))

    def attributes(self, user: str) -> dict[str, Any]:
        with self._text.client() as client:
            return {name: json.loads(text) for name, text in client.hgetall(keys.USER + user).items()}

    def described_users(self) -> dict[str, dict[str, Any]]:
        with self._text.client() as client:
            users = {key.removeprefix(keys.USER) for key in client.scan_iter(f"{keys.USER}*", count=1_000)}
        return {user: self.attributes(user) for user in sorted(users)}

    def shown_since(self, user: str, moment: float) -> list[str]:
        return list(chain.from_iterable(read_all(self._text.run(user_scripts.SHOWN_SINCE, user, moment))))

    def has_plain_events(self) -> bool:
        with self._text.client() as client:
            return bool(client.exists(keys.PLAIN_EVENTS))

    def split_history(self, user: str, newest: int) -> SplitHistory:
        older, members = self._text.run(scripts.SPLIT_HISTORY, user, newest)
        events = read_events(
            read_all(member[keys.ARRIVAL_DIGITS :] for member in members.split("\n") if member)
        )
        if not older:
            return SplitHistory(b"", None, events)
        oldest = Event(*json.loads(older.partition("\n")[0][keys.ARRIVAL_DIGITS :]))
        items = read_all(_ITEM_OF_EVENT.findall(f"\n{older}"))
        return SplitHistory(b"\xff".join([*map(str.encode, items), b""]), oldest.timestamp, events)

    def edit_items(self, edits: Edits) -> int:
        def write(swaps: Swaps) -> int | None:
            return len(swaps.items) if self._text.run(scripts.SWAP_ITEMS, as_json(swaps)) else None

        return self._items.edit(edits, write)

    def items(self, after: int, limit: int) -> ItemPage:
        newest, rows = read_rows(self._text, after, limit)
        return ItemPage.of(rows, after, newest)

    def add_impressions(self, impressions: Sequence[Impression], added: Added | None = None) -> int:
        arguments: list[object] = [time.time()]
        for one in impressions:
            last_lines = "\n".join(filter(None, (as_json(one.model_version), details_text(one))))
            arguments += one.user, user_key(one.user), one.id, as_json(float(one.timestamp))
            arguments += as_json(one.items), context_text(one), last_lines
        places = self._text.run(scripts.ADD_IMPRESSIONS, *arguments)
        if added is not None:
            added |= {at: impressions[at].model_version for at in places}
        return len(places)

    def find_impressions(self, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], StoredImpression]:
        found = self._text.run(scripts.FIND_IMPRESSIONS, *chain.from_iterable(keys))
        return {
            (user, id): StoredImpression(*_labelled(id, user, record, labels), float(arrived))
            for id, user, record, labels, arrived in found
        }

    def relabel(self, events: Sequence[tuple[str, Event]]) -> None:
        labels = ((user, event.impression, label_text(event)) for user, event in events)
        self._text.run(scripts.RELABEL, *chain.from_iterable(labels))

    def count_arrived_before(self, moment: float) -> int:
        with self._text.client() as client:
            return client.zcount(keys.ARRIVED, "-inf", f"({moment!r}")

    def expire(self, arrived_before: float) -> bool:
        return self._text.run(scripts.EXPIRE, arrived_before) > 0

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        cursor = "-inf", "0"
        while page := self._text.run(scripts.IMPRESSIONS_PAGE, *cursor, IMPRESSIONS_PER_PAGE):
            for id, user, record, labels in page:
                impression, its_labels = _labelled(id, user, record, labels)
                yield impression, its_labels
                cursor = impression.timestamp, record[: keys.ARRIVAL_DIGITS]

    def newest_impression(self) -> float | None:
        with self._text.client() as client:
            newest = client.zrange(keys.SHOWN_SLATES, -1, -1, withscores=True)
        return newest[0][1] if newest else None

    def feed(self, after: int, limit: int) -> Feed:
        with self._text.client() as client:
            both = client.pipeline().zrangebyscore(keys.FEED, after + 1, "+inf", 0, limit)
            members, newest = both.get(keys.POSITION).execute()
        parts = (member.split(" ", 3) for member in members)
        entries = read_all(f"[{int(position)},{int(key)},{fact}]" for position, _, key, fact in parts)
        return read_feed(entries, after, int(newest or 0))

    def spans_since(self, moment: float) -> list[int]:
        with self._text.client() as client:
            return sorted(map(int, client.zrangebyscore(keys.SPANS, moment, "+inf")))

    def erase(self, user: str) -> int:
        users = [user]
        with self._text.client() as client:
            for one in users:  # which grows meanwhile
                users += sorted(client.smembers(keys.MERGED_USERS + one).difference(users))
        now = time.time()
        erasures = ((one, user_key(one), erasure_text(user_key(one), now)) for one in users)
        return self._text.run(scripts.ERASE, now, *chain.from_iterable(erasures))

    def finish_erasures(self) -> None:
        with self._text.client() as client:
            self._rewrites.step(client)

    def erasures(self, since: float = -math.inf) -> dict[int, float]:
        with self._text.client() as client:
            found = client.zrangebyscore(keys.ERASED_USERS, since, "+inf", withscores=True)
        return {int(key): moment for key, moment in found}

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        self._checkpoints.save(name, position, data)

    def saved_counts(self, name: str) -> tuple[int, bytes] | None:
        return self._checkpoints.load(name)

    def users(self) -> Iterator[str]:
        with self._text.client() as client:
            found = set(client.scan_iter(f"{keys.EVENTS}*", count=1_000))
        return (key.removeprefix(keys.EVENTS) for key in sorted(found))

    def settings(self) -> dict[str, str]:
        with self._text.client() as client:
            return client.hgetall(keys.SETTINGS)

    def change_settings(self, settings: Mapping[str, str]) -> None:
        self._text.run(scripts.CHANGE_SETTINGS, *chain.from_iterable(settings.items()))

    def size(self) -> Size:
        info = self._info(self._text)
        if self.require_durable and lossy_settings(info):  # they were changed while it ran
            self._text.start_again()
        used, most = info.get("used_memory", 0), info.get("maxmemory") or info.get("total_system_memory", 0)
        return Size(used, max(0, most - used))

    def mark_served(self, notes: Sequence[str]) -> None:
        with self._marking:
            if self._info(self._named).get("role") == "slave":  # it has been failed over
                for connection in self._named, self._text, self._binary:
                    connection.start_again()
            with self._named.client() as client, suppress(redis.ResponseError):  # a proxy may lack it
                client.client_setname(",".join([_SERVER_NAME, *notes]))

    def served(self) -> set[str]:
        with self._text.client() as client:
            return {note for notes in servers_of(client) for note in notes}

    def close(self) -> None:
        for connection in self._text, self._binary, self._named:
            connection.close()

    @staticmethod
    def _info(connection: Connection) -> dict[str, Any]:
        """Empty if INFO is forbidden."""
        with connection.client() as client, suppress(redis.ResponseError):
            return client.info()
        return {}


def servers_of(client: Any) -> list[list[str]]:
    """The notes of each server that uses the client's database."""
    database = client.client_info()["db"]
    names = (one["name"].split(",") for one in client.client_list() if int(one["db"]) == database)
    return [notes for name, *notes in names if name == _SERVER_NAME]


def record_fields(record: str) -> tuple[str, str, float, int | None, str | None]:
    """An impression's items, context, moment, model version and details, as the SQLite store has them."""
    _, moment, items, context, version, *details = record.split("\n")
    return items, context, float(moment), json.loads(version), details[0] if details else None


def _labelled(id: str, user: str, record: str, labels: list[str]) -> tuple[Impression, list[Label]]:
    impression = read_impression(id, user, *record_fields(record))
    return impression, labels_on(impression, labels)
