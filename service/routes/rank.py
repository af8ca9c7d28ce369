"""Ranking."""

from fastapi import APIRouter, Request, Response

from ...models.ranker import Ranker
from ..bodies import read_request
from ..core import Service
from ..gate import exchange_of
from . import schemas


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["ranking"])

    @routes.post("/v1/rank", **schemas.RANK)
    async def rank(request: Request) -> Response:
        """Rank `candidates`, or the whole catalogue, for a history."""
        exchange = exchange_of(request)
        reply = await service.rank(read_request(exchange.body), exchange, Ranker.answer_as_json)
        return Response(reply, media_type="application/json")

    return routes
