"""Running the application under uvicorn, on a listening socket, until it is told to stop."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from ...models.threads import leave_a_core
from ..core import Service
from ..exchange import request_id
from ..options import ServeOptions
from .accepting import accept_forever, connections_allowed, listen, url_of
from .app import create_app
from .guard import Guard
from .roster import Roster

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

SWEEP_SECONDS, DRAIN_SECONDS = 1.0, 30
_GLANCE_SECONDS = 0.1
_SWITCH_SECONDS = 0.0005
_log = logging.getLogger(__name__)


def serve(options: ServeOptions, when_ready: Callable[[str], None] = lambda _: None) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish accepted requests.

    `when_ready` gets the server's URL.
    """
    configure_logging()
    with listen(options.host, options.port) as listener:
        leave_a_core()
        url, service = url_of(options, listener), Service(options)
        server = Server(service)

        def after_warm_up() -> None:
            if service.failure:
                server.stop()
            else:
                when_ready(url)

        def stop(number: int, _: object) -> None:
            if server.should_exit and number == signal.SIGINT:
                server.force_exit = True
            server.stop()

        service.after_warm_up = after_warm_up
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, stop)
        tune_interpreter()
        _log.info("Listening on %s", url)
        server.run_on(listener)
    if service.failure:
        raise service.failure


class Server(uvicorn.Server):
    """It takes its connections from `accept_forever`, and its signals from whoever starts it."""

    def __init__(self, service: Service) -> None:
        options, self._service, self.app = service.options, service, create_app(service)
        self.roster = Roster(connections_allowed(), options.keep_alive)
        service.metrics.registry.register(self.roster)
        protocol: Any = partial(Guard, self.app.gate, self.roster)
        config = uvicorn.Config(
            self.app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            root_path=options.root_path,
            timeout_keep_alive=math.ceil(options.keep_alive),
            timeout_graceful_shutdown=DRAIN_SECONDS,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        super().__init__(config)

    def stop(self) -> None:
        """Any thread may call it."""
        self.should_exit = True

    def run_on(self, listener: socket.socket) -> None:
        run(self._run(lambda: listener, once_warm=False))

    def run_once_warm(self, open_listener: Callable[[], socket.socket]) -> None:
        """Listen only once the model is warm, as suits a port on which others already serve."""
        run(self._run(open_listener, once_warm=True))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        (listener,), config = sockets or [], self.config
        protocol: Any = config.http_protocol_class
        new_connection = partial(protocol, config=config, server_state=self.server_state, app_state={})
        # Few enough that each newcomer is read before later ones could displace it.
        at_once = max(1, self.roster.capacity // 16)
        self._accepting = asyncio.create_task(accept_forever(listener, new_connection, at_once, config.ssl))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        for listener in sockets or []:
            listener.close()
        await asyncio.sleep(_GLANCE_SECONDS)  # a connection that was just accepted may still send its request
        await super().shutdown()

    async def _run(self, open_listener: Callable[[], socket.socket], once_warm: bool) -> None:
        async with self._service.running():
            sweeping = asyncio.create_task(self._keep_sweeping())
            while once_warm and not (self._service.warm or self.should_exit):
                await asyncio.sleep(_GLANCE_SECONDS)
            await self.serve([open_listener()])
            sweeping.cancel()
            self.roster.drop_all()
            if self.app.gate.tracer:
                self.app.gate.tracer.close()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(max(SWEEP_SECONDS, _GLANCE_SECONDS))
            self.roster.sweep()


def tune_interpreter() -> None:
    gc.freeze()  # or every full collection would pause requests to walk torch's objects
    gc.set_threshold(50_000)  # or it would keep walking the requests in flight, which free themselves
    # Beside a thread that loads a version, the event loop waits so long for Python's lock after each write.
    sys.setswitchinterval(_SWITCH_SECONDS)


def configure_logging() -> None:
    def add_request_id(record: logging.LogRecord) -> bool:
        record.request = request_id.get()
        return True

    handler = logging.StreamHandler()
    handler.addFilter(add_request_id)
    layout = "%(asctime)s %(levelname)s [%(request)s] %(message)s"
    logging.basicConfig(format=layout, handlers=[handler])
    logging.getLogger("jagrank").setLevel(logging.INFO)
