"""What all routes share: the body that the gate has read, and the way a mistake is worded."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Body, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from ....models.errors import RequestError
from ....models.requests.forms import Schema, require_object
from ...wire.bodies import parse_json
from ..gate import exchange_of, route_path
from .bodies import worded
from .replies import Error

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is refused", "model": Error},
    "5XX": {"description": "The service is not ready, or took too long", "model": Error},
}


def new_router(tag: str, **settings: Any) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_Route, responses=_ERRORS, **settings)


def with_example(body: Any) -> Any:
    return Body(openapi_examples={"an example": {"value": body}})


def own_reader(schema: Schema, example: Any) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its body itself."""
    content = {"application/json": {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content}}


class _Request(Request):
    async def body(self) -> bytes:
        return exchange_of(self).body or b" "  # which, unlike no body, is refused as not being JSON

    async def json(self) -> Any:
        return parse_json(exchange_of(self).body)

    @property
    def headers(self) -> Headers:
        """A body is JSON whatever its Content-Type, so that `curl -d` works."""
        return Headers(raw=[(b"content-type", b"application/json"), *self.scope["headers"]])


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        parameters = [field.alias for field in self.dependant.query_params]

        async def handler(request: Request) -> Response:
            # A caller who means to narrow a call, above all a DELETE, must not get the whole of it.
            # Probes, scrapes and browsers add parameters of their own.
            if request.scope["query_string"] and route_path(request.scope).startswith(("/v1", "/v2")):
                require_object("query", dict(request.query_params), parameters)
            if request.method == "DELETE" and exchange_of(request).body.strip() not in (b"", b"{}"):
                raise RequestError("body: this route takes none")
            try:
                return await handle(_Request(request.scope, request.receive))
            except RequestValidationError as error:
                raise RequestError(worded(error.errors()[0])) from None
            except HTTPException as error:  # FastAPI wraps what reading the JSON raises
                raise error.__cause__ or error from None

        return handler
