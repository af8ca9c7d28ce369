"""The application as Ray Serve replicas. Ray places and restarts them; Redis is all that they share."""

import asyncio
import logging
import math
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import torch
from fastapi import FastAPI
from prometheus_client import CollectorRegistry, start_http_server

from ...models.errors import InputError
from ...models.networks.architectures import import_plugins
from ...models.storage.folder import load_version
from ...models.stores import is_redis
from ...models.stores.finding import pinned_version
from ..core import Service
from ..http.accepting import listen, url_of
from ..http.app import create_app
from ..http.server import DRAIN_SECONDS, configure_logging, tune_interpreter
from ..options import ServeOptions
from .cluster import keep_replica_on_loopback, share_of, start_ray
from .direct import DirectServer

_NAME = "jagrank"
_log = logging.getLogger(__name__)


class Replica:
    """What `jagrank serve` runs, apart from the way in."""

    def __init__(self, options: ServeOptions, metrics_ports: range) -> None:
        configure_logging()
        keep_replica_on_loopback()
        self._service = Service(options, one_core=torch.get_num_threads() == 1)
        self._warmed = threading.Event()
        self._service.after_warm_up = self._warmed.set
        _expose(self._service.metrics.registry, options.host, metrics_ports)
        tune_interpreter()

    async def check_health(self) -> None:
        """Ray sends no request before this has passed, and replaces a replica that keeps failing it."""
        while not self._warmed.is_set():
            await asyncio.to_thread(self._warmed.wait, 1)
        self._service.require_ready()


class ProxiedReplica(Replica):
    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)


class DirectReplica(Replica):
    def __init__(self, options: ServeOptions, metrics_ports: range) -> None:
        super().__init__(options, metrics_ports)
        self._server = DirectServer(self._service)

    async def check_health(self) -> None:
        await super().check_health()
        await asyncio.to_thread(self._server.require_listening)

    async def __del__(self) -> None:
        """Ray awaits this when it stops a replica."""
        await asyncio.to_thread(self._server.close)


def serve(options: ServeOptions, count: int, metrics_port: int | None, direct: bool) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish accepted requests."""
    if not is_redis(options.store or ""):
        raise InputError(
            "--replicas share their histories and the pin through Redis; add --store redis://..."
        )
    if direct and sys.platform != "linux":
        raise InputError("--direct needs Linux, which spreads a port's connections over several processes")
    if not direct and (options.tls_cert or options.root_path):
        raise InputError("--tls-cert and --root-path need --direct; Ray's proxy has settings of its own")
    import_plugins(options.plugins)
    version = options.version or pinned_version(options.store, options.folder, options.channel)
    load_version(options.folder, version)  # a mistake gets one message here, not one a replica
    with listen(options.host, options.port) as listener:
        options = replace(options, folder=options.folder.resolve(), port=listener.getsockname()[1])
        url = url_of(options, listener)
    first = metrics_port or options.port + 1
    configure_logging()
    ray, stopping = start_ray(), threading.Event()
    try:
        if direct:
            ray.serve.start(proxy_location="Disabled")
        else:
            ray.serve.start(
                http_options={
                    "host": options.host,
                    "port": options.port,
                    "keep_alive_timeout_s": math.ceil(options.keep_alive),
                }
            )
        _log.info("Listening on %s", url)
        deployment = ray.serve.deployment(
            DirectReplica if direct else ray.serve.ingress()(ProxiedReplica),
            name=Replica.__name__,
            num_replicas=count,
            ray_actor_options=share_of(ray.nodes(), count, options.device),
            # More than a replica queues, so that overload meets its 429 before the proxy's 503.
            max_ongoing_requests=4 * options.max_queue,
            max_queued_requests=4 * options.max_queue,
            health_check_period_s=2,
            graceful_shutdown_timeout_s=DRAIN_SECONDS,
            logging_config={"enable_access_log": False},
        )
        try:
            application = deployment.bind(options, range(first, first + count))
            ray.serve.run(application, name=_NAME, route_prefix=None if direct else "/")
        except RuntimeError as error:
            raise InputError(f"the replicas did not start: {str(error).splitlines()[-1]}") from error
        for stop in signal.SIGTERM, signal.SIGINT:
            signal.signal(stop, lambda *_: stopping.set())
        _log.info("All %d replicas serve, with their metrics from port %d on", count, first)
        stopping.wait()
        ray.serve.delete(_NAME)
    finally:
        ray.shutdown()


def _expose(registry: CollectorRegistry, host: str, ports: range) -> None:
    """Through the proxy, each scrape would reach another replica, so each takes a port for itself."""
    for port in ports:
        with suppress(OSError):
            start_http_server(port, host, registry)
            return
    raise InputError(f"ports {ports[0]} to {ports[-1]} are all taken; try another --metrics-port")
