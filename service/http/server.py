"""Running the application on uvicorn."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn

from ...models.threads import leave_a_core
from ..core import Service
from ..exchange import request_id
from ..options import ServeOptions
from .accepting import accept_forever, listen
from .app import create_app
from .shedding import SheddingProtocol

_DRAIN_SECONDS = 30
_log = logging.getLogger(__name__)


def serve(options: ServeOptions, when_ready: Callable[[str], None] = lambda _: None) -> None:
    """Until SIGTERM or Ctrl-C; accepted requests are then finished. `when_ready` gets the server's URL."""
    configure_logging()
    with listen(options.host, options.port) as listener:
        leave_a_core()
        host = f"[{options.host}]" if ":" in options.host else options.host
        url, service = f"http://{host}:{listener.getsockname()[1]}", Service(options)
        server = Server(service)

        def after_warm_up() -> None:
            if service.failure:
                server.should_exit = True
            else:
                when_ready(url)

        service.after_warm_up = after_warm_up
        # uvicorn raises the signal again once it has drained; this makes that a clean exit.
        for stop in signal.SIGTERM, signal.SIGINT:
            signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
        calm_garbage_collector()
        _log.info("Listening on %s", url)
        server.run([listener])
    if service.failure:
        raise service.failure


class Server(uvicorn.Server):
    """Runs on one listening socket. It does its own accepting, and sheds load before ASGI."""

    def __init__(self, service: Service) -> None:
        self.app = create_app(service)
        settings = {"log_config": None, "access_log": False, "server_header": False, "proxy_headers": False}
        super().__init__(uvicorn.Config(self.app, timeout_graceful_shutdown=_DRAIN_SECONDS, **settings))  # pyright: ignore

    async def startup(self, sockets: Any = None) -> None:
        await super().startup([])
        state = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        new_protocol = partial(SheddingProtocol, self.app.gate, **state)
        self._accepting = asyncio.create_task(accept_forever(sockets[0], new_protocol))

    async def shutdown(self, sockets: Any = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown(sockets)


def calm_garbage_collector() -> None:
    gc.freeze()  # or every full collection would pause requests to walk torch's objects
    gc.set_threshold(50_000)  # or it would keep walking the requests in flight, which free themselves


def configure_logging() -> None:
    def add_request_id(record: logging.LogRecord) -> bool:
        record.request = request_id.get()
        return True

    handler = logging.StreamHandler()
    handler.addFilter(add_request_id)
    layout = "%(asctime)s %(levelname)s [%(request)s] %(message)s"
    logging.basicConfig(format=layout, handlers=[handler])
    logging.getLogger("jagrank").setLevel(logging.INFO)
