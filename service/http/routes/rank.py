"""Ranking."""

from collections.abc import Awaitable

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ....models.ranker import Ranker
from ....models.requests.rank import RANK
from ...core import Service
from ...exchange import Exchange
from ...wire.bodies import read_request
from ..gate import exchange_of
from . import replies
from .routing import new_router, own_reader

PATH = "/v1/rank"
_EXAMPLE = {"history": ["1", {"item": "260", "timestamp": 964982703}], "top_k": 5}


def router(service: Service) -> APIRouter:
    routes = new_router("ranking")

    @routes.post(PATH, response_model=replies.Ranking, openapi_extra=own_reader(RANK.schema, _EXAMPLE))
    async def rank(request: Request) -> Response:
        """Rank `candidates`, or the whole catalogue, for a history."""
        return Response(await _ranked(service, exchange_of(request)), media_type="application/json")

    return routes


def shortcut(service: Service) -> ASGIApp:
    """The same route without FastAPI's middleware and routing, which would cost a quarter of the rate."""

    async def respond(scope: Scope, _: Receive, send: Send) -> None:
        reply = await _ranked(service, scope["exchange"])
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    return respond


def _ranked(service: Service, exchange: Exchange) -> Awaitable[bytes]:
    """Compiled code reads the two long lists, and writes the reply."""
    return service.rank(read_request(exchange.body), exchange, Ranker.answer_as_json)
