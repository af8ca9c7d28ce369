"""Ranking."""

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...models.ranker import Ranker
from ..bodies import read_request
from ..core import Service
from ..exchange import Exchange
from ..gate import exchange_of
from . import schemas

PATH = "/v1/rank"


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["ranking"])

    @routes.post(PATH, **schemas.RANK)
    async def rank(request: Request) -> Response:
        """Rank `candidates`, or the whole catalogue, for a history."""
        return await _reply(service, exchange_of(request))

    return routes


class Shortcut:
    """Answers the route above without the router and the dependency solver, which it does not need."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ours = scope.get("method") == "POST" and scope["path"] == PATH
        app = await _reply(self._service, scope["exchange"]) if ours else self._app
        await app(scope, receive, send)


async def _reply(service: Service, exchange: Exchange) -> Response:
    reply = await service.rank(read_request(exchange.body), exchange, Ranker.answer_as_json)
    return Response(reply, media_type="application/json")
