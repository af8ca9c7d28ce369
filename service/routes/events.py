"""Stored histories."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from ...models.errors import RequestError
from ...models.events import MAX_ID_BYTES
from ...models.request import parse_action, parse_id, parse_list, parse_time, require_object
from ..bodies import parse_json
from ..core import Service
from ..exchange import Exchange
from ..gate import exchange_of, json_response
from ..stores.store import Event
from . import schemas
from .bare import App


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # a line break too, so that every id that can be stored can be erased


register_url_convertor("text", _AnyText())
User = Annotated[str, Path(openapi_examples={"a user": {"value": "ada"}})]


def add_to(app: App, service: Service) -> None:
    routes = APIRouter(tags=["stored histories"])

    async def add_events(exchange: Exchange) -> bytes:
        """Store all the events durably, or none. A user's repeated `id` is stored once."""
        store = service.store_for(exchange)
        events = _parse_events(parse_json(exchange.body), now=round(time.time(), 6))
        stored = await store.call(lambda store: store.append(events))
        service.metrics.totals["stored_events"] += stored
        return b'{"stored":%d,"repeated":%d}' % (stored, len(events) - stored)

    @routes.get("/v1/users/{user:text}/events", **schemas.HISTORY)
    async def history(user: User, request: Request) -> Response:
        """A user's events, oldest first."""
        events = await service.store_for(exchange_of(request)).call(
            lambda s: s.history(parse_id("user", user))
        )
        return json_response({"events": [_as_json(event) for event in events]})

    @routes.delete("/v1/users/{user:text}/events", responses=schemas.ERRORS)
    async def erase(user: User, request: Request) -> dict[str, int]:
        """Erase a user's events."""
        store = service.store_for(exchange_of(request))
        return {"erased": await store.call(lambda store: store.erase(parse_id("user", user)))}

    app.post_bare("/v1/events", add_events, tags=routes.tags, **schemas.EVENTS)
    app.include_router(routes)


def _parse_events(body: Any, now: float) -> list[tuple[str, Event]]:
    require_object("body", body, ("events",))
    if body.get("events") is None:
        raise RequestError("events: is required")
    events = []
    for index, event in enumerate(parse_list("events", body["events"])):
        place = f"events[{index}]"
        require_object(place, event, ("user", "item", "action", "timestamp", "id"))
        user, item = (parse_id(f"{place}.{field}", event.get(field)) for field in ("user", "item"))
        action = parse_action(f"{place}.action", event.get("action"))
        moment = event.get("timestamp")
        key = event.get("id")
        if action and len(action.encode()) > MAX_ID_BYTES:
            raise RequestError(f"{place}.action: may have at most {MAX_ID_BYTES} bytes")
        moment = now if moment is None else parse_time(f"{place}.timestamp", moment)
        events.append(
            (user, Event(item, action, moment, None if key is None else parse_id(f"{place}.id", key)))
        )
    return events


def _as_json(event: Event) -> dict[str, Any]:
    fields = {name: value for name, value in event._asdict().items() if value is not None}
    if event.timestamp is not None and event.timestamp.is_integer():
        fields["timestamp"] = int(event.timestamp)
    return fields
