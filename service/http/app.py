"""The ASGI application."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from ..core import Service
from .gate import Gate, json_response, route_path
from .routes import events, impressions, inference, items, models, page, probes, rank


class App(FastAPI):
    """Every request passes the gate."""

    def __init__(self, service: Service, **settings: Any) -> None:
        super().__init__(**settings)
        self.gate = Gate(service)
        self.add_middleware(self.gate.around)
        self._rank = self.gate.around(rank.shortcut(service))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_plain_post = scope.get("method") == "POST" and not scope["query_string"]
        app = self._rank if is_plain_post and route_path(scope) == rank.PATH else super().__call__
        await app(scope, receive, send)


def create_app(service: Service) -> App:
    app = App(
        service,
        servers=[{"url": service.options.root_path}] if service.options.root_path else None,
        title="jagrank",
        version=version("jagrank"),
        lifespan=lambda _: service.running(),
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _routing_error},
    )
    for module in rank, events, impressions, items, models, inference, probes, page:
        app.include_router(module.router(service))

    @cache
    def description() -> bytes:
        """FastAPI's own route would encode it for each caller, which costs as much as several rankings."""
        if service.options.api_key:
            _document_key(app.openapi())
        return to_json(app.openapi())

    @app.api_route("/openapi.json", methods=["GET", "HEAD"], include_in_schema=False)
    async def openapi() -> Response:
        return Response(description(), media_type="application/json")

    return app


async def _routing_error(_: Request, error: HTTPException) -> Response:
    response = json_response({"error": f"{error.detail.lower()}; /docs lists the routes"}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _document_key(description: dict[str, Any]) -> None:
    """Gives /docs its button for entering the key."""
    description.setdefault("components", {})["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer"}
    }
    description["security"] = [{"key": []}]
