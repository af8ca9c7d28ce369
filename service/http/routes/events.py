"""Stored histories."""

import time
from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from ....models.catalogue.vocabulary import UNKNOWN
from ....models.requests.rules import parse_id
from ....models.scoring.actions import action_number, known_action
from ....models.stores.store import Event, Store
from ...core import Service
from ...engine.histories import lessons_of
from ...engine.lineup import Lineup
from ..gate import exchange_of, json_response
from . import bodies, replies
from .routing import new_router, with_example


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # a line break too, so that every id that can be stored can be erased


register_url_convertor("text", _AnyText())
User = Annotated[str, Path(openapi_examples={"a user": {"value": "ada"}})]


_EXAMPLE = {"events": [{"user": "ada", "item": "260", "id": "click-1", "impression": "page-1"}]}


def router(service: Service) -> APIRouter:
    routes = new_router("stored histories")

    @routes.post("/v1/events")
    async def add_events(
        body: Annotated[bodies.AddEvents, with_example(_EXAMPLE)], request: Request
    ) -> replies.Stored:
        """Store all the events durably, or none. A user's repeated `id` or label is stored once."""
        service.store_for(exchange := exchange_of(request))
        now, events = round(time.time(), 6), []
        strange = defaultdict[tuple[str, ...], list[str]](list)  # unknown actions, by a version's known ones
        for new in body.events:
            action = _action_of(new, service.versions.lineup, strange)
            moment = now if new.timestamp is None else min(new.timestamp, now)
            events.append((new.user, Event(new.item, action, moment, new.id, new.impression)))
        untrained = service.versions.lineup.new_among([event.item for _, event in events])
        counted = service.versions.lineup.counts_events

        settings = service.versions.live.settings

        def append(store: Store) -> int:
            lessons = lessons_of(events, untrained, store, settings) if untrained else ()
            return store.append(events, counted, lessons)

        stored = await service.write(exchange, append, items=bool(untrained))
        for known, unknown in strange.items():
            service.mishaps.unknown_actions.met(unknown, known)
        service.metrics.totals["stored_events"] += stored
        return replies.Stored(stored=stored, repeated=len(events) - stored)

    @routes.get("/v1/users/{user:text}/events", response_model=replies.StoredEvents)
    async def history(user: User, request: Request) -> Response:
        """A user's events, oldest first."""
        events = await service.store_for(exchange_of(request)).call(
            lambda s: s.history(parse_id("user", user))
        )
        return json_response({"events": [_as_json(event) for event in events]})

    @routes.delete("/v1/users/{user:text}/events")
    async def erase(user: User, request: Request) -> dict[str, int]:
        """Erase a user's events, impressions and own counts. The reply counts the events."""
        return {
            "erased": await service.write(exchange_of(request), lambda s: s.erase(parse_id("user", user)))
        }

    return routes


def _action_of(
    new: bodies.NewEvent, lineup: Lineup, strange: defaultdict[tuple[str, ...], list[str]]
) -> str | None:
    """As it is to be stored. One that the user's version does not know is also added to `strange`."""
    ranker = lineup.member(new.user).ranker
    known = new.action and known_action(new.action, ranker.settings.actions)
    if action_number(ranker.settings, new.action) == UNKNOWN:
        strange[ranker.settings.actions].append(new.action or "")
    if not ranker.counters:
        return new.action or None
    # A label is named now, so that it is one label however it is spelled, for any later version too.
    return known or new.action or (ranker.counters.layout.labels[0] if new.impression else None)


def _as_json(event: Event) -> dict[str, Any]:
    fields = {name: value for name, value in event._asdict().items() if value is not None}
    if event.timestamp is not None and event.timestamp.is_integer():
        fields["timestamp"] = int(event.timestamp)
    return fields
