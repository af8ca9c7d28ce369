"""Stored histories."""

import time
from collections import defaultdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from ....models.catalogue.vocabulary import UNKNOWN
from ....models.errors import RequestError
from ....models.events import known_action
from ....models.requests.rules import parse_id
from ....models.scoring.actions import action_number
from ....models.stores.store import Added, Event, Store
from ...core import Service
from ...engine.group_commit import GroupCommit
from ...engine.histories import lessons_of
from ...engine.lineup import Lineup
from ...exchange import Exchange
from ..gate import exchange_of, json_response
from . import bodies, replies
from .routing import new_router, with_example


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # a line break too, so that every id that can be stored can be erased


register_url_convertor("text", _AnyText())
User = Annotated[str, Path(openapi_examples={"a user": {"value": "ada"}})]


_EXAMPLE = {"events": [{"user": "ada", "item": "260", "id": "click-1", "impression": "page-1"}]}
_USERS = {"users": [{"user": "ada", "attributes": {"plan": "pro"}}]}
_MERGE = {"from": "anon-7", "into": "ada"}


def router(service: Service) -> APIRouter:
    routes, groups = new_router("stored histories"), GroupCommit[tuple[str, Event]](service.admission)

    @routes.post("/v1/events")
    async def add_events(
        body: Annotated[bodies.AddEvents, with_example(_EXAMPLE)], request: Request
    ) -> replies.Stored:
        """Store all the events durably, or none. A user's repeated `id` or label is stored once."""
        service.store_for(exchange := exchange_of(request))
        now, events = round(time.time(), 6), []
        strange = defaultdict[tuple[str, ...], list[str]](list)  # unknown actions, by a version's known ones
        for at, new in enumerate(body.events):
            action = _action_of(new, service.versions.lineup, strange)
            if new.value is not None and action is None:
                raise RequestError(f"events[{at}].value: needs an `action`, which names the value")
            events.append(new.as_stored(action, now))
        added = await groups.add(events, partial(_append, service, exchange))
        for known, unknown in strange.items():
            service.mishaps.unknown_actions.met(unknown, known)
        for at, version in added.items():
            if (event := events[at][1]).impression is not None:
                lineup = service.versions.lineup
                ranker = (lineup.members.get(version or 0) or lineup.member(events[at][0] or None)).ranker
                service.metrics.outcomes.labelled(version or ranker.version, ranker, event)
        service.metrics.totals["stored_events"] += len(added)
        return replies.Stored(stored=len(added), repeated=len(events) - len(added))

    @routes.get("/v1/users/{user:text}/events", response_model=replies.StoredEvents)
    async def history(user: User, request: Request) -> Response:
        """A user's events, oldest first."""
        events = await service.store_for(exchange_of(request)).call(
            lambda s: s.history(parse_id("user", user))
        )
        return json_response({"events": [_as_json(event) for event in events]})

    @routes.delete("/v1/users/{user:text}/events")
    async def erase(
        user: User,
        request: Request,
        id: Annotated[
            str | None,
            Query(
                description="Only the event with this id.", openapi_examples={"an id": {"value": "click-1"}}
            ),
        ] = None,
    ) -> dict[str, int]:
        """Erase a user's events, impressions, attributes and own counts. The reply counts the events."""
        user, id = parse_id("user", user), None if id is None else parse_id("id", id)
        if len(request.query_params.getlist("id")) > 1:
            raise RequestError("id: may be given once")
        erased = await service.write(
            exchange_of(request),
            lambda store: store.erase(user) if id is None else store.delete_event(user, id),
        )
        return {"erased": erased}

    @routes.post("/v1/users")
    async def change_users(
        body: Annotated[bodies.ChangeUsers, with_example(_USERS)], request: Request
    ) -> dict[str, int]:
        """Set all the users' attributes durably, or none. They count from the next ranking on."""
        changes = [(one.user, one.attributes) for one in body.users]
        await service.write(exchange_of(request), lambda store: store.describe_users(changes))
        return {"stored": len(changes)}

    @routes.post("/v1/users/merge")
    async def merge_users(
        body: Annotated[bodies.MergeUsers, with_example(_MERGE)], request: Request
    ) -> dict[str, int]:
        """Give all of one user's data to another, in one step. The reply counts the events."""
        return {
            "merged": await service.write(
                exchange_of(request), lambda store: store.merge(body.source, body.target)
            )
        }

    return routes


async def _append(service: Service, exchange: Exchange, events: list[tuple[str, Event]]) -> Added:
    lineup, settings, added = service.versions.lineup, service.versions.live.settings, Added()
    untrained = lineup.new_among([event.item for _, event in events])

    def append(store: Store) -> None:
        lessons = lessons_of(events, untrained, store, settings) if untrained else ()
        store.append(events, lineup.counts_events, lessons, added)

    await service.write(exchange, append, items=bool(untrained))
    return added


def _action_of(
    new: bodies.NewEvent, lineup: Lineup, strange: defaultdict[tuple[str, ...], list[str]]
) -> str | None:
    """An event's action, as it is to be stored.

    One that the user's version does not know is also added to `strange`.
    """
    ranker = lineup.member(new.user or None).ranker
    known = new.action and known_action(new.action, ranker.settings.actions)
    if action_number(ranker.settings, new.action) == UNKNOWN:
        strange[ranker.settings.actions].append(new.action or "")
    if not ranker.counters:
        return new.action or None
    # A label is named now, so that it is one label however it is spelled, for any later version too.
    if new.value is not None and not new.action:
        return next(iter(ranker.scorer.stages.outputs.values), None)
    return known or new.action or (ranker.counters.layout.labels[0] if new.impression else None)


def _as_json(event: Event) -> dict[str, Any]:
    fields = {name: value for name, value in event._asdict().items() if value is not None}
    if event.timestamp is not None and event.timestamp.is_integer():
        fields["timestamp"] = int(event.timestamp)
    return fields
