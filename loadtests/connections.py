"""The least HTTP that the soak needs. It shares the server's cores, so it must take little from them."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_PATIENCE_SECONDS = 30
_IDLE_SECONDS = 2  # well short of when the server closes an idle connection


class Reply(NamedTuple):
    status: int  # 0 if no reply came
    body: bytes


NO_REPLY = Reply(0, b"")
Listener = Callable[[Reply], object]


def encode(path: str, body: Any = None) -> bytes:
    """A POST of `body` as JSON, or with no body a GET."""
    method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(content)}"
    return f"{head}\r\n\r\n{content}".encode()


class _Connection(asyncio.Protocol):
    transport: Any

    def __init__(self, idle: list["_Connection"]) -> None:
        self._idle, self._received, self.idle_since = idle, b"", 0.0
        self._waiting: tuple[Listener, asyncio.TimerHandle] | None = None

    def send(self, request: bytes, listener: Listener, patience: float) -> None:
        self._waiting = listener, asyncio.get_running_loop().call_later(patience, self.transport.abort)
        self.transport.write(request)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        received = self._received = self._received + data
        start = received.find(b"\r\n\r\n") + 4
        if (length := _LENGTH.search(received, 0, start)) and len(received) >= start + int(length[1]):
            self._received, self.idle_since = b"", time.monotonic()
            self._idle.append(self)
            self._tell(Reply(int(received[9:12]), received[start:]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._tell(NO_REPLY)

    def _tell(self, reply: Reply) -> None:
        if self._waiting:
            (listener, timer), self._waiting = self._waiting, None
            timer.cancel()
            listener(reply)


class Connections:
    """Keep-alive connections to a port on loopback, as many as there are requests in flight."""

    def __init__(self, port: int) -> None:
        self._port, self._idle, self._opening = port, list[_Connection](), set[asyncio.Task[None]]()

    def send(self, request: bytes, listener: Listener, patience: float = _PATIENCE_SECONDS) -> None:
        """`listener` is called once. After `patience` seconds with no reply, the client hangs up."""
        if self._idle and time.monotonic() - self._idle[-1].idle_since > _IDLE_SECONDS:
            self.close()  # the rest are older still
        if self._idle and not (connection := self._idle.pop()).transport.is_closing():
            connection.send(request, listener, patience)
        else:
            self._opening.add(task := asyncio.create_task(self._open(request, listener, patience)))
            task.add_done_callback(self._opening.discard)

    async def ask(self, request: bytes) -> Reply:
        reply = asyncio.get_running_loop().create_future()
        self.send(request, reply.set_result)
        return await reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _open(self, request: bytes, listener: Listener, patience: float) -> None:
        connection = _Connection(self._idle)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, "127.0.0.1", self._port
                )
        except OSError:
            listener(NO_REPLY)
        else:
            connection.send(request, listener, patience)
