"""Model versions."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response

from ....models.errors import RequestError
from ....models.ranker import Ranker
from ....models.requests.rank import RANK
from ...core import Service
from ...wire.bodies import read_request
from ..gate import exchange_of
from . import bodies, replies
from .routing import new_router, own_reader, with_example

_VERSIONS: dict[str, Any] = {"response_model": replies.Versions, "response_model_exclude_unset": True}
_CONTEXT_VALUES = 100


def router(service: Service) -> APIRouter:
    routes, versions = new_router("models"), service.versions
    example = {"shares": {str(versions.live.version): 1}}

    @routes.get("/v1/models", **_VERSIONS)
    async def list_versions() -> dict[str, Any]:
        """The versions in the served folder, the live one, the pinned one, and any split's shares."""
        lineup, live = versions.lineup, versions.live.version
        found = {"versions": versions.available(), "model_version": live, "pinned": versions.pinned}
        sizes = {version: lineup.members[version].size_bytes() for version in lineup.shares}
        return found | ({"shares": lineup.shares, "memory_bytes": sizes} if sizes else {})

    @routes.get("/v1/models/live", response_model=replies.LiveVersion, response_model_exclude_unset=True)
    async def describe_live() -> dict[str, Any]:
        """What a request to the live version may name, and the moment of one that has no `timestamp`."""
        service.require_ready()
        live, counters = versions.live, versions.live.counters
        outputs = live.scorer.stages.outputs
        columns = [x for source in live.model.stages.sources.by_name.values() for x in source.context]
        values = {column.name: column.values[:_CONTEXT_VALUES] for column in columns}
        return {
            "model_version": live.version,
            "actions": live.settings.actions,
            "dislikes": live.settings.dislikes,
            "labels": [name for name in outputs.actions if name not in outputs.values] if counters else (),
            "values": outputs.values,
            "features": live.feature_names,
            "search": live.reads_search,
            "context": {key: values.get(key, ()) for key in live.settings.context},
            "attributes": sorted(name for name, items in live.catalogue.listing.holders.items() if items),
        } | ({"timestamp": counters.next_moment} if counters else {})

    @routes.post(
        "/v1/models/preview",
        response_model=replies.Ranking,
        openapi_extra=own_reader(RANK.schema, {"model_version": versions.live.version, "top_k": 5}),
    )
    async def preview(request: Request) -> Response:
        """As `/v1/rank`, by any `model_version` in the folder. Nothing changes for other callers."""
        service.store_for(exchange := exchange_of(request))
        service.require_ready()
        if (version := (asked := read_request(exchange.body)).model_version) is None:
            raise RequestError("model_version: is required")
        lineup = None if version in versions.lineup.members else await versions.preview.lineup_of(version)
        exchange.arrived = time.perf_counter()  # loading is no part of `timeout_ms`
        reply = await service.rank(asked, exchange, Ranker.answer_as_json, lineup)
        return Response(reply, media_type="application/json")

    @routes.post("/v1/models/load", **_VERSIONS)
    async def load(
        body: Annotated[bodies.LoadModel, with_example({"version": "latest"})], request: Request
    ) -> dict[str, Any]:
        """Check and warm a version beside the live one, switch to it, and pin it. `latest` unpins."""
        service.store_for(exchange_of(request))
        service.require_ready()
        async with service.swapping():
            await versions.swap(None if body.version == "latest" else body.version)
        return await list_versions()

    @routes.post("/v1/models/split", **_VERSIONS)
    async def split(
        body: Annotated[bodies.SplitTraffic, with_example(example)], request: Request
    ) -> dict[str, Any]:
        """Serve several versions, each to its share of the users, until the next load."""
        service.store_for(exchange_of(request))
        service.require_ready()
        async with service.swapping():
            await versions.split(body.shares)
        return await list_versions()

    return routes
