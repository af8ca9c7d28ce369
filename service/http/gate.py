"""What every request passes: access and admission on the way in, errors and metrics on the way out."""

import asyncio
import hmac
import itertools
import logging
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...models.errors import InputError, StoreError
from ..core import Service
from ..errors import ClientLeft, Malformed, Overloaded, ServiceError, TooLarge, TooSlow, Unauthorized
from ..exchange import Exchange, request_id
from ..wire.bodies import MAX_BODY_BYTES, inflate
from .strangers import Strangers
from .tracing import tracer_from_environment

MAX_HELD_BYTES = 64 << 20  # over all the bodies being handled
MAX_KEYLESS_RATE = 50  # a second, probes apart; /metrics costs as much as several rankings
_UPLOAD_SECONDS = 30
_OPEN = re.compile(r"/|/metrics|(?P<probe>(/v2)?/health/\w+)|/static/[\w-]+\.\w+|/docs|/openapi\.json")
_BY_ADDRESS = re.compile(r"/metrics|(/v2)?/health/\w+")
_RANKING = re.compile(r"/v1/rank|/v2/models/ranker(/versions/\d+)?/infer")
_READ_THE_CATALOGUE = "/v1/items", "/v1/attributes", "/v1/events"
_GOOD_ID = re.compile(rb"[\w.-]{1,64}")
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_log = logging.getLogger(__name__)


Headers = Iterable[tuple[bytes, bytes]]


def route_path(scope: Mapping[str, Any]) -> str:
    """The request's path without --root-path, which uvicorn puts in front."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def is_ranking(scope: Mapping[str, Any]) -> bool:
    return scope["method"] == "POST" and bool(_RANKING.fullmatch(route_path(scope)))


def json_response(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, _ADVICE.get(status), "application/json")


def exchange_of(request: Request) -> Exchange:
    return request.scope["exchange"]


class Gate:
    def __init__(self, service: Service) -> None:
        self._service, self._held_bytes = service, 0
        self._key = None if service.options.api_key is None else service.options.api_key.encode()
        self._strangers = Strangers(service.options)
        self._ids = map(f"{secrets.token_hex(4)}-{{:x}}".format, itertools.count())
        self._admission, self._full = (
            service.admission,
            _error_response(Overloaded(service.admission.when_full)),
        )
        self.tracer = tracer_from_environment()
        self._keyless = 0, 0  # a second, and the requests in it

    def around(self, app: ASGIApp) -> ASGIApp:
        return partial(self._pass, app)

    def has_key(self, headers: dict[bytes, bytes]) -> bool:
        if self._key is None:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._key)

    def shed(self, headers: dict[bytes, bytes]) -> tuple[Headers, bytes] | None:
        """A rank request's 429, if it will find no room, and there is no more to say or to log."""
        service = self._service
        if self._admission.expect() or service.scheduler.fault or service.options.access_log:
            return None
        service.metrics.answered("/v1/rank", Overloaded.status)
        return self._stamped(self._full, headers)

    def refuse(self, error: ServiceError) -> tuple[Headers, bytes]:
        """The reply to what could not be read as a request."""
        self._service.metrics.answered("other", error.status)
        return self._stamped(_error_response(error), {})

    def _stamped(self, reply: Response, headers: dict[bytes, bytes]) -> tuple[Headers, bytes]:
        stamps = (b"x-request-id", self._identify(headers).encode()), (b"server-timing", b"reply;dur=0.00")
        return [*reply.raw_headers, *stamps], bytes(reply.body)

    async def _pass(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        headers, status = dict(scope["headers"]), 0
        request_id.set(identifier := self._identify(headers))
        exchange = scope["exchange"] = Exchange(
            lambda: Request(scope, receive).is_disconnected(), self._strangers.refusal(headers)
        )
        ranking, path = is_ranking(scope), route_path(scope)

        async def stamp_and_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                exchange.finished("reply")
                stamps = (b"x-request-id", identifier.encode()), (b"server-timing", exchange.server_timing())
                message["headers"] = [*message["headers"], *stamps]
                # A body that the client was never asked for, or has stopped sending, may or may not come.
                if status == TooSlow.status or (b"expect" in headers and not scope.get("body_has_come")):
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            if self._service.options.allowed_hosts:
                self._require_allowed_host(scope, headers)
            if keyed := self.has_key(headers):
                announced = int(headers.get(b"content-length", 0))
                await self._read_body(exchange, receive, announced, scope.get("body_has_come", False))
            else:
                self._admit_without_key(scope)
            if ranking or (keyed and path.startswith(_READ_THE_CATALOGUE)):
                await self._service.catch_up()
            if ranking:
                self._service.require_live()
                await self._admission.enter()
            if keyed and (encoding := headers.get(b"content-encoding", b"identity").lower()) != b"identity":
                inflated = inflate(exchange.body, encoding.decode("latin-1"))
                self._hold(len(inflated) - len(exchange.body))
                exchange.body = inflated
            await app(scope, receive, stamp_and_send)
        except Exception as error:
            if status:
                raise
            await _error_response(error)(scope, receive, stamp_and_send)
        finally:
            del scope["exchange"]  # they refer to each other, which would keep the body until a collection
            self._held_bytes -= len(exchange.body)
            self._record(scope, exchange, status, path if ranking else None)
        return None

    def _identify(self, headers: dict[bytes, bytes]) -> str:
        given = headers.get(b"x-request-id")
        return given.decode() if given and _GOOD_ID.fullmatch(given) else next(self._ids)

    def _admit_without_key(self, scope: Scope) -> None:
        if not (scope["method"] in ("GET", "HEAD") and (found := _OPEN.fullmatch(route_path(scope)))):
            raise Unauthorized("Authorization: send the server's key, as `Bearer KEY`")
        if found["probe"]:
            return
        second, count = self._keyless
        self._keyless = (now := int(time.monotonic())), 1 + count * (now == second)
        if self._keyless[1] > MAX_KEYLESS_RATE:
            raise Overloaded(f"callers with no key share {MAX_KEYLESS_RATE} requests a second; send the key")

    def _require_allowed_host(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        """Probes and scrapes come by address, so any Host will do for them."""
        by_address = _BY_ADDRESS.fullmatch(route_path(scope))
        if not (by_address or self._strangers.is_own_host(headers.get(b"host", b""))):
            raise Malformed("Host: it is none of those that --allow-host names")

    async def _read_body(self, exchange: Exchange, receive: Receive, announced: int, has_come: bool) -> None:
        """Bytes count as they arrive, so a client that announces much and sends little holds nothing."""
        body, more = bytearray(), True
        try:
            async with nullcontext() if has_come else asyncio.timeout(_UPLOAD_SECONDS):
                while more and max(announced, len(body)) <= MAX_BODY_BYTES:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientLeft("the client left")
                    chunk, more = message.get("body", b""), message.get("more_body", False)
                    self._hold(len(chunk))
                    body += chunk
        except TimeoutError:
            raise TooSlow(f"body: it did not arrive within {_UPLOAD_SECONDS} s") from None
        finally:
            exchange.body = bytes(body)
        if max(announced, len(body)) > MAX_BODY_BYTES:
            raise TooLarge(f"body: it may have at most {MAX_BODY_BYTES:,} bytes")

    def _hold(self, size: int) -> None:
        if size > 0 and self._held_bytes + size > MAX_HELD_BYTES:
            raise Overloaded("the server holds as many request bytes as it may")
        self._held_bytes += size

    def _record(self, scope: Scope, exchange: Exchange, status: int, ranking_path: str | None) -> None:
        if ranking_path:  # it may have been turned away before routing
            route = "/v1/rank" if ranking_path == "/v1/rank" else "/v2/models/ranker/infer"
        else:
            route = getattr(scope.get("route"), "path_format", "other")
        self._service.metrics.answered(route, status or ClientLeft.status)
        if ranking_path and status == 200:
            self._service.metrics.ranked(exchange.stages)
        if self.tracer and not _BY_ADDRESS.fullmatch(route):
            self.tracer.record(scope, route, status or ClientLeft.status, exchange)
        if self._service.options.access_log:
            stages = " ".join(f"{name}={1000 * spent:.2f}" for name, spent in exchange.stages.items())
            total = 1000 * sum(exchange.stages.values())
            _log.info("%s %s %d %.1f ms %s", scope["method"], route, status, total, stages)


def _error_response(error: Exception) -> Response:
    """The one place where errors become statuses."""
    if isinstance(error, ServiceError):
        return json_response({"error": str(error)}, error.status)
    if isinstance(error, InputError | StoreError):
        return json_response({"error": str(error)}, 422 if isinstance(error, InputError) else 503)
    _log.error("the request failed", exc_info=error)
    return json_response({"error": "the server failed; its log has the cause"}, 500)
