"""The ASGI application."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, Request, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from ...models.errors import RequestError
from ...models.requests.forms import require_object
from ..core import Service
from .gate import Gate, exchange_of, json_response
from .routes import events, impressions, inference, items, models, page, probes, rank
from .routes.bare import App


def create_app(service: Service) -> App:
    app = App(
        Gate(service),
        title="jagrank",
        version=version("jagrank"),
        lifespan=lambda _: service.running(),
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(_refuse_what_is_unread)],
        exception_handlers={HTTPException: _routing_error},
    )
    rank.add_to(app, service)
    events.add_to(app, service)
    impressions.add_to(app, service)
    for module in items, models, inference, probes, page:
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


async def _refuse_what_is_unread(request: Request) -> None:
    """A caller who means to narrow a call, above all a DELETE, must not get the whole of it."""
    if not (route := request.scope["route"]).path.startswith(("/v1", "/v2")):
        return  # probes, scrapes and browsers add parameters of their own
    declared = (route.openapi_extra or {}).get("parameters", ())
    require_object("query", dict(request.query_params), [x["name"] for x in declared if x["in"] == "query"])
    if request.method == "DELETE" and exchange_of(request).body.strip() not in (b"", b"{}"):
        raise RequestError("body: this route takes none")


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
