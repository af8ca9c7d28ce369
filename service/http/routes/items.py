"""The catalogue: searching it, and storing items."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from ....models.requests.items import CHANGE_ITEMS, edits_of, forgotten, require_few_attributes
from ....models.requests.rules import parse_id
from ....models.stores.store import Store
from ...core import Service
from ...errors import ClientLeft, NotFound, Overloaded
from ...wire.bodies import parse_json
from ..gate import exchange_of, json_response
from . import replies
from .routing import new_router, own_reader

MAX_SEARCHES = 8
DEFAULT_FOUND, MAX_FOUND = 20, 100
_EXAMPLE = {
    "items": [{"item": "sku-9", "name": "Trail tent", "attributes": {"brand": "acme", "price": 99.5}}]
}
Item = Annotated[str, Path(openapi_examples={"an item": {"value": "sku-9"}})]


def router(service: Service) -> APIRouter:
    routes = new_router("catalogue")
    # One search runs at a time, so that searches cannot crowd out rankings.
    places, turn = asyncio.Semaphore(MAX_SEARCHES), asyncio.Lock()

    @routes.get("/v1/items", response_model=replies.FoundItems, response_model_exclude_none=True)
    async def search_items(
        request: Request,
        q: Annotated[str, Query(openapi_examples={"a word": {"value": "tent"}})] = "",
        limit: Annotated[
            int, Query(ge=1, le=MAX_FOUND, openapi_examples={"a few": {"value": 5}})
        ] = DEFAULT_FOUND,
    ) -> dict[str, Any]:
        """Items whose name or id holds every word of `q`: an exact title, whole words, and then the rest."""
        q = q and parse_id("q", q)
        if places.locked():
            raise Overloaded("too many searches are waiting")
        async with places, turn:
            if await exchange_of(request).client_left():
                raise ClientLeft("the client left")
            found = await asyncio.to_thread(service.versions.live.catalogue.search, q, limit)
        items = [{"item": item, "name": name} if name else {"item": item} for item, name in found.items]
        return {"items": items, "partial": found.partial}

    @routes.get("/v1/attributes")
    async def attribute(
        name: Annotated[str, Query(openapi_examples={"an attribute": {"value": "brand"}})],
    ) -> replies.Attribute:
        """An attribute's commonest values in the whole catalogue, and whether they can be ordered."""
        if places.locked():
            raise Overloaded("too many searches are waiting")
        async with places, turn:
            values, ordered = await asyncio.to_thread(service.versions.live.catalogue.values_of, name)
        return replies.Attribute(values=values, ordered=ordered)

    @routes.post("/v1/items", openapi_extra=own_reader(CHANGE_ITEMS.schema, _EXAMPLE))
    async def change_items(request: Request) -> dict[str, int]:
        """Add or change all the items durably, or none. What is not sent stays as it is."""
        exchange = exchange_of(request)

        def change(store: Store) -> int:
            # Read here, off the event loop, since it may be long.
            changes = CHANGE_ITEMS.parse(parse_json(exchange.body)).items
            require_few_attributes(service.versions.live.catalogue.listing.columns, changes)
            store.edit_items(edits_of(changes))
            return len(changes)

        return {"stored": await service.write(exchange, change, items=True)}

    @routes.get("/v1/items/{item:text}", response_model=replies.Item)
    async def item(item: Item, request: Request) -> Response:
        """What the live version says of an item, with what is stored for it on top."""
        service.store_for(exchange_of(request))
        if not (record := service.versions.live.item(parse_id("item", item))):
            raise NotFound(f"item: {item[:60]!r} is not in the catalogue")
        return json_response(record)

    @routes.delete("/v1/items/{item:text}")
    async def forget_item(item: Item, request: Request) -> dict[str, bool]:
        """Forget what is stored for an item. One that the version was trained on is as it was then."""
        edits = [(parse_id("item", item), forgotten)]
        changed = await service.write(exchange_of(request), lambda store: store.edit_items(edits), items=True)
        return {"forgotten": bool(changed)}

    return routes
