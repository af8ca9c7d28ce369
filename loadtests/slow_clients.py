"""Clients that hold a connection for as long as the server lets them."""

import asyncio
import socket
import time
from contextlib import suppress
from typing import NamedTuple, Self

from connections import encode
from verdict import Record

IDLE_SECONDS = 5  # the server's --keep-alive, whose default would outlast the soak
_GRACE_SECONDS = 5  # for the server's sweep, its closing, and this client's next glance
_GLANCE_SECONDS = 0.5
_PROBE = encode("/health/live")


class Manner(NamedTuple):
    opening: bytes
    drip: bytes  # sent at every glance. A client that drips never reads
    seconds: float  # the manual's limit


_MANNERS = {
    "silent": Manner(b"", b"", 10),
    "idle": Manner(_PROBE, b"", IDLE_SECONDS),
    "slow header": Manner(b"GET / HTTP/1.1\r\nname: ", b"x", 10),
    "long header": Manner(b"GET / HTTP/1.1\r\nname: " + b"x" * 50_000, b"x", 2),
    "slow body": Manner(b"POST /v1/events HTTP/1.1\r\ncontent-length: 999999\r\n\r\n", b" ", 32),
    "not reading": Manner(encode("/openapi.json") * 10, b"\r\n", 10),
}


class SlowClients:
    def __init__(self, port: int, record: Record) -> None:
        self._port, self._record, self._staying = port, record, set[asyncio.Task[None]]()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._staying:
            task.cancel()
        await asyncio.gather(*self._staying, return_exceptions=True)

    async def arrive(self) -> None:
        """One of each kind."""
        for kind, manner in _MANNERS.items():
            self._staying.add(task := asyncio.create_task(self._stay(kind, manner)))
            task.add_done_callback(self._staying.discard)

    async def _stay(self, kind: str, manner: Manner) -> None:
        loop = asyncio.get_running_loop()
        with socket.socket() as connection, suppress(ConnectionError):
            connection.setblocking(False)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
            await loop.sock_connect(connection, ("127.0.0.1", self._port))
            await loop.sock_sendall(connection, manner.opening)
            deadline = time.monotonic() + manner.seconds + _GRACE_SECONDS
            while _is_open(connection, manner.drip):
                if time.monotonic() > deadline:
                    self._record.overstayed[kind] += 1
                    return
                await asyncio.sleep(_GLANCE_SECONDS)
        self._record.dropped[kind] += 1


def _is_open(connection: socket.socket, drip: bytes) -> bool:
    try:
        return bool(connection.send(drip) if drip else connection.recv(4_096))
    except BlockingIOError:
        return True
