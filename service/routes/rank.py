"""Ranking."""

from fastapi import APIRouter, Request, Response

from ...models.request import parse_request
from ..core import Service
from ..exchange import parse_json
from ..gate import exchange_of, json_response
from . import schemas


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["ranking"])

    @routes.post("/v1/rank", **schemas.RANK)
    async def rank(request: Request) -> Response:
        """Rank `candidates`, or the whole catalogue, for a history."""
        exchange = exchange_of(request)
        ranking = await service.rank(parse_request(parse_json(exchange.body)), exchange)
        return json_response(ranking.to_dict())

    return routes
