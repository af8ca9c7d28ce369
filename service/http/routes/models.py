"""Model versions."""

from typing import Any

from fastapi import APIRouter, Request

from ....models.requests.forms import object_of
from ....models.requests.rules import array_of
from ....models.requests.stored import LOAD_MODEL, SPLIT_TRAFFIC
from ...core import Service
from ...wire.bodies import parse_json
from ..gate import exchange_of
from .schemas import INTEGER, NUMBER, TEXT, described

_VERSIONS = object_of(
    versions=array_of(INTEGER),
    model_version=INTEGER,
    pinned={"type": ["integer", "null"]},
    shares={"type": "object", "additionalProperties": NUMBER},
    memory_bytes={"type": "object", "additionalProperties": INTEGER},
)
_LIVE = object_of(
    model_version=INTEGER,
    actions=array_of(TEXT),
    labels=array_of(TEXT),
    context={"type": "object", "additionalProperties": array_of(TEXT)},
    attributes=array_of(TEXT),
    timestamp=NUMBER,
)
_CONTEXT_VALUES = 100


def router(service: Service) -> APIRouter:
    routes, versions = APIRouter(tags=["models"]), service.versions
    example = {"shares": {str(versions.live.version): 1}}

    @routes.get("/v1/models", **described(_VERSIONS))
    async def list_versions() -> dict[str, Any]:
        """The versions in the served folder, the live one, the pinned one, and any split's shares."""
        lineup, live = versions.lineup, versions.live.version
        found = {"versions": versions.available(), "model_version": live, "pinned": versions.pinned}
        sizes = {version: lineup.members[version].size_bytes() for version in lineup.shares}
        return found | ({"shares": lineup.shares, "memory_bytes": sizes} if sizes else {})

    @routes.get("/v1/models/live", **described(_LIVE))
    async def describe_live() -> dict[str, Any]:
        """What a request to the live version may name, and the moment of one that has no `timestamp`."""
        service.require_ready()
        live, counters = versions.live, versions.live.counters
        columns = [x for source in live.model.stages.sources.by_name.values() for x in source.context]
        values = {column.name: column.values[:_CONTEXT_VALUES] for column in columns}
        return {
            "model_version": live.version,
            "actions": live.settings.actions,
            "labels": counters.layout.labels if counters else (),
            "context": {key: values.get(key, ()) for key in live.settings.context},
            "attributes": sorted(name for name, items in live.catalogue.listing.holders.items() if items),
        } | ({"timestamp": counters.newest} if counters else {})

    @routes.post("/v1/models/load", **described(_VERSIONS, LOAD_MODEL.schema, {"version": "latest"}))
    async def load(request: Request) -> dict[str, Any]:
        """Check and warm a version beside the live one, switch to it, and pin it. `latest` unpins."""
        service.store_for(exchange := exchange_of(request))
        version = LOAD_MODEL.parse(parse_json(exchange.body)).version
        service.require_ready()
        async with service.swapping():
            await versions.swap(None if version == "latest" else version)
        return await list_versions()

    @routes.post("/v1/models/split", **described(_VERSIONS, SPLIT_TRAFFIC.schema, example))
    async def split(request: Request) -> dict[str, Any]:
        """Serve several versions, each to its share of the users, until the next load."""
        service.store_for(exchange := exchange_of(request))
        shares = SPLIT_TRAFFIC.parse(parse_json(exchange.body)).shares
        service.require_ready()
        async with service.swapping():
            await versions.split(shares)
        return await list_versions()

    return routes
