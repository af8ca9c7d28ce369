"""One request and its reply, as an ASGI application sees them."""

import asyncio
from collections.abc import Callable, Iterable

from starlette.types import Message, Scope

Headers = Iterable[tuple[bytes, bytes]]


class Call:
    """The reply is passed on whole, in one write. No route streams, so each gives its Content-Length."""

    def __init__(
        self, scope: Scope, wants_body: Callable[[], None], reply: Callable[[int, Headers, bytes], None]
    ) -> None:
        self.scope, self._wants_body, self._reply = scope, wants_body, reply
        self.keep_alive = True
        self.started = self.expects_continue = False
        self.unread = bytearray()
        self.whole = False  # all of the body has come
        self.over = False  # it is answered, or the client has left
        self._read_all, self._written = False, b""
        self._news: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def end(self) -> None:
        self.over = True
        self.wake()

    async def receive(self) -> Message:
        while not self.over and (self._read_all or not (self.unread or self.whole)):
            self._news = asyncio.get_running_loop().create_future()
            self._wants_body()
            await self._news
        if self.over:
            return {"type": "http.disconnect"}
        body, self._read_all = bytes(self.unread), self.whole
        self.unread.clear()
        return {"type": "http.request", "body": body, "more_body": not self.whole}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
        elif not self.over:
            if self.scope["method"] != "HEAD":
                self._written += message.get("body", b"")
            if not message.get("more_body"):
                self.end()
                self._reply(self._start["status"], self._start["headers"], self._written)
