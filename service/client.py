"""A client for /v1. Each route is described once, as a `_Call`; the two clients only differ in sending it."""

from __future__ import annotations

import asyncio
import json
import random
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import wraps
from operator import itemgetter
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    NotRequired,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    overload,
)
from urllib.parse import quote

import httpx

from ..models.requests.rank import RANK
from ..models.requests.ranking import HistoryUse, RankedItem, Ranking

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Id = str | int
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout
_CUT_OFF = httpx.NetworkError, httpx.RemoteProtocolError
_FIRST_PAUSE_SECONDS = 0.1


class ApiError(Exception):
    """The server answered with an error."""

    def __init__(self, status: int, message: str, request_id: str | None = None) -> None:
        super().__init__(status, message, request_id)
        self.status, self.message, self.request_id = status, message, request_id

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"


class Versions(TypedDict):
    versions: list[int]
    model_version: int
    pinned: int | None
    shares: NotRequired[dict[int, float]]  # these two only in a split
    memory_bytes: NotRequired[dict[int, int]]


@dataclass(frozen=True)
class _Call(Generic[Result]):
    method: str
    path: str
    read: Callable[[Any], Result]
    body: dict[str, Any] | None = None
    repeatable: bool = True  # whether the server may safely act on it twice

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        content = None if self.body is None else json.dumps(self.body, default=_plain)
        return http.build_request(self.method, self.path, content=content)

    def may_retry(self, failure: Exception) -> bool:
        if isinstance(failure, httpx.HTTPStatusError):
            status = failure.response.status_code
            return status == 429 or (self.repeatable and status in (502, 503))
        return isinstance(failure, _NEVER_SENT) or (self.repeatable and isinstance(failure, _CUT_OFF))


class _route(Generic[Arguments, Result]):
    """Turns a method that describes a call into one that sends it: blocking or not, as its client is."""

    def __init__(self, describe: Callable[Concatenate[Any, Arguments], _Call[Result]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Client, owner: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, client: AsyncClient, owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        describe = self._describe.__get__(client, owner)
        return wraps(describe, updated=())(lambda *args, **named: client._send(describe(*args, **named)))


class _Routes:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float = 30.0,
        retries: int = 3,
    ) -> None:
        """`timeout`, in seconds, bounds each wait for the server and each pause before a retry."""
        self._timeout, self._retries = timeout, retries
        key = {} if api_key is None else {"Authorization": f"Bearer {api_key}"}
        self._open(base_url=url, headers={"Content-Type": "application/json"} | key, timeout=timeout)

    def _open(self, **settings: Any) -> None:
        raise NotImplementedError

    @_route
    @RANK.as_keywords
    def rank(
        self,
        history: Sequence[Id | Mapping[str, Any]] = (),
        candidates: Sequence[Id] | None = None,
        **fields: Any,
    ) -> _Call[Ranking]:
        """Rank `candidates`, or the whole catalogue. The arguments are the fields of `POST /v1/rank`."""
        body = {"history": history, "candidates": candidates} | fields
        return _Call("POST", "/v1/rank", _ranking, {name: x for name, x in body.items() if x is not None})

    @_route
    def add_events(self, events: Sequence[Mapping[str, Any]]) -> _Call[int]:
        """Store all the events or none, and count the new ones. An `id`, or a label, allows retries."""
        events = list(events)
        keyed = all(map(_is_stored_once, events))
        return _Call("POST", "/v1/events", itemgetter("stored"), {"events": events}, repeatable=keyed)

    @_route
    def add_impressions(self, impressions: Sequence[Mapping[str, Any]]) -> _Call[int]:
        """Store all the impressions or none, and count the new ones."""
        return _Call("POST", "/v1/impressions", itemgetter("stored"), {"impressions": list(impressions)})

    @_route
    def add_items(self, items: Sequence[Mapping[str, Any]]) -> _Call[int]:
        """Add or change all the items or none, and count them."""
        return _Call("POST", "/v1/items", itemgetter("stored"), {"items": list(items)})

    @_route
    def item(self, item: Id) -> _Call[dict[str, Any]]:
        """An item's name, its attributes and whether it is hidden."""
        return _Call("GET", f"/v1/items/{_in_path(item)}", dict)

    @_route
    def forget_item(self, item: Id) -> _Call[bool]:
        """Forget what is stored for it. Returns whether there was anything."""
        return _Call("DELETE", f"/v1/items/{_in_path(item)}", itemgetter("forgotten"), repeatable=False)

    @_route
    def events(self, user: Id) -> _Call[list[dict[str, Any]]]:
        """A user's stored events, oldest first."""
        return _Call("GET", _events_path(user), itemgetter("events"))

    @_route
    def erase(self, user: Id) -> _Call[int]:
        """Erase a user's events and impressions, and count the events."""
        return _Call("DELETE", _events_path(user), itemgetter("erased"), repeatable=False)

    @_route
    def delete_event(self, user: Id, id: Id) -> _Call[bool]:
        """Delete the user's event with this id. Returns whether there was one."""
        path = f"{_events_path(user)}?id={_in_path(id)}"
        return _Call("DELETE", path, lambda reply: bool(reply["erased"]), repeatable=False)

    @_route
    def add_users(self, users: Sequence[Mapping[str, Any]]) -> _Call[int]:
        """Set the attributes of all the users or none, and count them."""
        return _Call("POST", "/v1/users", itemgetter("stored"), {"users": list(users)})

    @_route
    def merge_users(self, source: Id, into: Id) -> _Call[int]:
        """Give all of one user's data to another, and count the events."""
        return _Call("POST", "/v1/users/merge", itemgetter("merged"), {"from": source, "into": into})

    @_route
    def models(self) -> _Call[Versions]:
        """The versions in the served folder, the live one, and the pinned one."""
        return _Call("GET", "/v1/models", _versions)

    @_route
    def load_model(self, version: int | Literal["latest"]) -> _Call[Versions]:
        """Switch to a version and pin it. "latest" unpins."""
        return _Call("POST", "/v1/models/load", _versions, {"version": version}, repeatable=False)

    @_route
    def split(self, shares: Mapping[int, float]) -> _Call[Versions]:
        """Serve each version to its share of the users, until the next `load_model`."""
        return _Call("POST", "/v1/models/split", _versions, {"shares": shares}, repeatable=False)

    def _pause_or_raise(self, call: _Call[Any], failure: httpx.HTTPError, retried: int) -> float:
        """The seconds to wait before trying again."""
        reply = failure.response if isinstance(failure, httpx.HTTPStatusError) else None
        asked = 0.0 if reply is None else _retry_after(reply)
        if retried < self._retries and asked <= self._timeout and call.may_retry(failure):
            # Jitter, or the clients that were turned away together would come back together.
            backoff = _FIRST_PAUSE_SECONDS * 2 ** min(retried, 6) * random.uniform(0.5, 1)
            return min(asked + backoff, self._timeout)
        if reply is None:
            raise failure
        raise ApiError(reply.status_code, _error_text(reply), reply.headers.get("X-Request-ID")) from None


class Client(_Routes):
    """Talks to a jagrank server. Threads may share one."""

    def _open(self, **settings: Any) -> None:
        self._http = httpx.Client(**settings)

    def _send(self, call: _Call[Result]) -> Result:
        retried = 0
        while True:
            try:
                return call.read(self._http.send(call.request(self._http)).raise_for_status().json())
            except httpx.HTTPError as failure:
                time.sleep(self._pause_or_raise(call, failure, retried))
                retried += 1

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Routes):
    """`Client` for asyncio: the same methods, awaited."""

    def _open(self, **settings: Any) -> None:
        self._http = httpx.AsyncClient(**settings)

    async def _send(self, call: _Call[Result]) -> Result:
        retried = 0
        while True:
            try:
                return call.read((await self._http.send(call.request(self._http))).raise_for_status().json())
            except httpx.HTTPError as failure:
                await asyncio.sleep(self._pause_or_raise(call, failure, retried))
                retried += 1

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _plain(value: Any) -> Any:
    """What `Ranker.rank` takes and JSON lacks."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    raise TypeError(f"a request cannot hold a {type(value).__name__}")


def _is_stored_once(event: Mapping[str, Any]) -> bool:
    """However often it is sent. A label is, but amounts add up."""
    return event.get("id") is not None or (event.get("impression") is not None and event.get("value") is None)


def _events_path(user: Id) -> str:
    return f"/v1/users/{_in_path(user)}/events"


def _in_path(id: Id) -> str:
    # Dots are escaped too, or the ids "." and ".." would be read as steps in the path.
    return quote(str(id), safe="").replace(".", "%2E")


def _ranking(reply: dict[str, Any]) -> Ranking:
    """Passes over any fields that a newer server adds."""
    items = [RankedItem._make(map(item.get, RankedItem._fields)) for item in reply["items"]]
    history = HistoryUse._make(map(reply["history"].get, HistoryUse._fields))
    return Ranking(reply["model_version"], items, history)


def _versions(reply: dict[str, Any]) -> Versions:
    for name in reply.keys() & {"shares", "memory_bytes"}:
        reply[name] = {int(version): value for version, value in reply[name].items()}
    return Versions(**reply)


def _retry_after(reply: httpx.Response) -> float:
    """The header holds seconds or a date."""
    if (text := reply.headers.get("Retry-After", "")).isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0.0


def _error_text(reply: httpx.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):  # a proxy's error has another form
        return str(reply.json()["error"])
    return reply.reason_phrase
