"""The routes that carry the traffic skip FastAPI's middleware and routing, which would double their cost."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...exchange import Exchange
from ..gate import Gate, exchange_of

Handler = Callable[[Exchange], Awaitable[bytes]]  # gives the reply's JSON


class App(FastAPI):
    """Every request passes the gate."""

    def __init__(self, gate: Gate, **settings: Any) -> None:
        super().__init__(**settings)
        self.gate, self._bare = gate, dict[str, ASGIApp]()
        self.add_middleware(gate.around)

    def post_bare(self, path: str, handler: Handler, **description: Any) -> None:
        async def endpoint(request: Request) -> Response:  # reached only with a path prefix or a query
            return Response(await handler(exchange_of(request)), media_type="application/json")

        self.post(path, name=handler.__name__, description=handler.__doc__, **description)(endpoint)
        route = self.routes[-1]

        async def respond(scope: Scope, _: Receive, send: Send) -> None:
            scope["route"] = route
            reply = await handler(scope["exchange"])
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})

        self._bare[path] = self.gate.around(respond)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        bare = scope.get("method") == "POST" and not scope["query_string"] and self._bare.get(scope["path"])
        await (bare or super().__call__)(scope, receive, send)
