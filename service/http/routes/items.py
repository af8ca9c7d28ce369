"""Searching the catalogue."""

import asyncio
import re
from typing import Any

from fastapi import APIRouter, Request

from ....models.catalogue.search import search
from ....models.errors import RequestError
from ....models.events import MAX_ID_BYTES
from ....models.requests.forms import require_object
from ...core import Service
from ...errors import ClientLeft, Overloaded
from ..gate import exchange_of
from . import schemas

MAX_SEARCHES = 8


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["ranking"])
    # One search runs at a time, so that searches cannot crowd out rankings.
    places, turn = asyncio.Semaphore(MAX_SEARCHES), asyncio.Lock()

    @routes.get("/v1/items", **schemas.ITEMS)
    async def search_items(request: Request) -> dict[str, Any]:
        """Items whose name or id holds every word of `q`, in any case, the most popular first."""
        text, limit = _parse_query(dict(request.query_params))
        if places.locked():
            raise Overloaded("too many searches are waiting")
        async with places, turn:
            if await exchange_of(request).client_left():
                raise ClientLeft("the client left")
            model = service.versions.live.model
            catalogue = model.vocabulary, model.names, model.counts.popularity.order
            found = await asyncio.to_thread(search, text, limit, *catalogue)
        items = [{"item": item, "name": name} if name else {"item": item} for item, name in found.items]
        return {"items": items, "partial": found.partial}

    return routes


def _parse_query(query: dict[str, str]) -> tuple[str, int]:
    require_object("query", query, ("q", "limit"))
    text, limit = query.get("q", ""), query.get("limit", str(schemas.DEFAULT_FOUND))
    if len(text.encode()) > MAX_ID_BYTES:
        raise RequestError(f"q: may have at most {MAX_ID_BYTES} bytes")
    if not (re.fullmatch("[0-9]{1,9}", limit) and 1 <= int(limit) <= schemas.MAX_FOUND):
        raise RequestError(f"limit: must be a whole number from 1 to {schemas.MAX_FOUND}")
    return text, int(limit)
