"""Running the application on uvicorn."""

import gc
import logging
import signal
import socket
from collections.abc import Callable

import uvicorn

from ..models.errors import InputError
from ..models.threads import leave_a_core
from .app import create_app
from .core import Service
from .exchange import request_id
from .options import ServeOptions

_DRAIN_SECONDS = 30
_log = logging.getLogger(__name__)


def serve(options: ServeOptions, when_ready: Callable[[str], None] = lambda _: None) -> None:
    """Until SIGTERM or Ctrl-C; accepted requests are then finished. `when_ready` gets the server's URL."""
    configure_logging()
    with listen(options.host, options.port) as listener:
        leave_a_core()
        host = f"[{options.host}]" if ":" in options.host else options.host
        url, service = f"http://{host}:{listener.getsockname()[1]}", Service(options)
        settings = {"log_config": None, "access_log": False, "server_header": False, "proxy_headers": False}
        config = uvicorn.Config(create_app(service), timeout_graceful_shutdown=_DRAIN_SECONDS, **settings)  # pyright: ignore
        server = uvicorn.Server(config)

        def after_warm_up() -> None:
            if service.failure:
                server.should_exit = True
            else:
                when_ready(url)

        service.after_warm_up = after_warm_up
        # uvicorn raises the signal again once it has drained; this makes that a clean exit.
        for stop in signal.SIGTERM, signal.SIGINT:
            signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
        gc.freeze()  # or every full collection would pause requests to walk torch's objects
        _log.info("Listening on %s", url)
        server.run([listener])
    if service.failure:
        raise service.failure


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}; try another --port"
        ) from error


def configure_logging() -> None:
    def add_request_id(record: logging.LogRecord) -> bool:
        record.request = request_id.get()
        return True

    handler = logging.StreamHandler()
    handler.addFilter(add_request_id)
    layout = "%(asctime)s %(levelname)s [%(request)s] %(message)s"
    logging.basicConfig(format=layout, handlers=[handler])
    logging.getLogger("jagrank").setLevel(logging.INFO)
