"""Accepting connections, many at once.

uvloop takes one in each turn of its loop. Under load a turn is long, so the rest would wait in the system's
backlog until they timed out, unseen by admission and ahead of any probe.
"""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...models.errors import InputError
from ..options import ServeOptions

MAX_CONNECTIONS = 10_000
_BACKLOG = 2_048
_PAUSE_SECONDS, _HANDSHAKE_SECONDS = 0.5, 10
_log = logging.getLogger(__name__)


def listen(host: str, port: int, shared: bool = False) -> socket.socket:
    """Linux spreads connections over all the sockets that have `shared` a port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with_ipv4 = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, reuse_port=shared, dualstack_ipv6=with_ipv4
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}; try another --port"
        ) from error


def url_of(options: ServeOptions, listener: socket.socket) -> str:
    host = f"[{options.host}]" if ":" in options.host else options.host
    return f"{'https' if options.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"


def connections_allowed() -> int:
    """Raises the limit on descriptors as far as it may. Half stay free, for files and for newcomers."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(2 * MAX_CONNECTIONS, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (ValueError, OSError):
            return soft // 2
    return wanted // 2


async def accept_forever(
    listener: socket.socket,
    new_protocol: Callable[[], asyncio.Protocol],
    at_once: int,
    tls: ssl.SSLContext | None,
) -> None:
    loop, opening = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    secured: dict[str, Any] = {"ssl": tls, "ssl_handshake_timeout": _HANDSHAKE_SECONDS} if tls else {}

    async def open_transport(connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await loop.connect_accepted_socket(new_protocol, connection, **secured)
        except OSError:  # the client has already left, or does not speak TLS
            connection.close()

    def adopt(connection: socket.socket) -> None:
        opening.add(task := loop.create_task(open_transport(connection)))
        task.add_done_callback(opening.discard)

    listener.setblocking(False)
    while True:
        try:
            with suppress(BlockingIOError, ConnectionError):
                adopt((await loop.sock_accept(listener))[0])
                for _ in range(at_once - 1):
                    adopt(listener.accept()[0])
            await asyncio.sleep(0)
        except OSError as error:
            _log.warning("Cannot accept connections for now: %s", error.strerror)
            await asyncio.sleep(_PAUSE_SECONDS)
