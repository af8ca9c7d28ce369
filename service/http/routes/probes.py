"""Probes and Prometheus."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ...core import Service
from .routing import new_router


def router(service: Service) -> APIRouter:
    routes = new_router("probes")

    @routes.get("/health/live")
    async def live() -> dict[str, bool]:
        """503 while the device fails."""
        service.require_live()
        return {"live": True}

    @routes.get("/health/ready")
    async def ready() -> dict[str, bool]:
        """503 until the model is warm and its counters have caught up, and while the device fails."""
        service.require_ready()
        return {"ready": True}

    @routes.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(await service.collector()), media_type=CONTENT_TYPE_LATEST)

    return routes
