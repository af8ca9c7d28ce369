"""Sending a reply's head and body in one system call.

uvicorn writes them apart, and each write is a packet that wakes the client.
"""

import asyncio

_OK = b"HTTP/1.1 200 "


class WholeReplies:
    """Stands in for the transport of a request. It holds a successful reply's head until the next write."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            parts, self._head = (self._head, data), b""
            self._transport.writelines(parts)
        elif data[: len(_OK)] == _OK:
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        """Send a head that no body has followed, as in the reply to HEAD."""
        if self._head:
            head, self._head = self._head, b""
            self._transport.write(head)

    def close(self) -> None:
        self.flush()
        self._transport.close()
