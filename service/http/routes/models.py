"""Model versions."""

from typing import Any

from fastapi import APIRouter, Request

from ....models.requests.stored import LOAD_MODEL
from ...core import Service
from ...wire.bodies import parse_json
from ..gate import exchange_of
from . import schemas


def router(service: Service) -> APIRouter:
    routes, versions = APIRouter(tags=["models"]), service.versions

    @routes.get("/v1/models", **schemas.MODELS)
    async def list_versions() -> dict[str, Any]:
        """The versions in the served folder, the live one, and the pinned one."""
        return {
            "versions": versions.available(),
            "model_version": versions.live.version,
            "pinned": versions.pinned,
        }

    @routes.post("/v1/models/load", **schemas.LOAD)
    async def load(request: Request) -> dict[str, Any]:
        """Check and warm a version beside the live one, switch to it, and pin it. `latest` unpins."""
        service.store_for(exchange := exchange_of(request))
        version = LOAD_MODEL.parse(parse_json(exchange.body)).version
        service.require_ready()
        await versions.swap(None if version == "latest" else version)
        return await list_versions()

    return routes
