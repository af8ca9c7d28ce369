"""The least HTTP that the soak needs. It shares the server's cores, so it must take little from them."""

import asyncio
import json
import re
import time
from typing import Any, NamedTuple

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_PATIENCE_SECONDS = 30
_IDLE_SECONDS = 2  # well short of when the server closes an idle connection


class Reply(NamedTuple):
    status: int  # 0 if no reply came
    body: bytes


def encode(path: str, body: Any = None) -> bytes:
    """A POST of `body` as JSON, or with no body a GET."""
    method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(content)}"
    return f"{head}\r\n\r\n{content}".encode()


class Connections:
    """Keep-alive connections to a port on loopback, as many as there are requests in flight."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[float, asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, request: bytes) -> Reply:
        writer = None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                reader, writer = await self._connection()
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(length[1]) if (length := _LENGTH.search(head)) else 0)
        except (OSError, EOFError):
            if writer:
                writer.close()
            return Reply(0, b"")
        self._idle.append((time.monotonic(), reader, writer))
        return Reply(int(head[9:12]), body)

    async def vanish(self, request: bytes, after_seconds: float) -> None:
        """Send these bytes, and hang up without reading."""
        _, writer = await self._connection()
        writer.write(request)
        await asyncio.sleep(after_seconds)
        writer.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[2].close()

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._idle and time.monotonic() - self._idle[-1][0] > _IDLE_SECONDS:
            self.close()  # the rest are older still
        return self._idle.pop()[1:] if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
