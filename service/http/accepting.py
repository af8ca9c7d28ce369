"""Accepting connections, all that wait at once.

uvloop takes one in each turn of its loop. Under load a turn is long, so the rest would wait in the system's
backlog until they timed out, unseen by admission and ahead of any probe.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from ...models.errors import InputError

_BACKLOG = 2_048
_PAUSE_SECONDS = 0.5
_log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}; try another --port"
        ) from error


async def accept_forever(listener: socket.socket, new_protocol: Callable[[], asyncio.Protocol]) -> None:
    loop, opening = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    async def open_transport(connection: socket.socket) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await loop.connect_accepted_socket(new_protocol, connection)
        except OSError:  # the client has already left
            connection.close()

    def adopt(connection: socket.socket) -> None:
        opening.add(task := loop.create_task(open_transport(connection)))
        task.add_done_callback(opening.discard)

    listener.setblocking(False)
    while True:
        try:
            with suppress(BlockingIOError, ConnectionError):
                adopt((await loop.sock_accept(listener))[0])
                for _ in range(_BACKLOG):
                    adopt(listener.accept()[0])
        except OSError as error:
            _log.warning("Cannot accept connections for now: %s", error.strerror)
            await asyncio.sleep(_PAUSE_SECONDS)
