"""Refusing surplus rank requests before they are parsed.

In overload most replies are 429. Through uvicorn and ASGI each takes a third as long as a ranking, which
would leave the event loop no time for rankings. An unusual request still goes that way, to the same reply.
"""

import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .gate import Gate

_START = b"POST /v1/rank HTTP/1.1\r\n"
_HEADERS = re.compile(rb"((?:[\w-]+: [ -~]*\r\n)+)\r\n")
_HEADER = re.compile(rb"([\w-]+): ([ -~]*)")
_UNUSUAL = {b"transfer-encoding", b"expect", b"upgrade"}
_REFUSAL = (
    b"HTTP/1.1 429 Too Many Requests\r\n%s: %s\r\nretry-after: 1\r\nx-request-id: %s\r\n"
    b"server-timing: reply;dur=0.00\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
)


class SheddingProtocol(HttpToolsProtocol):
    def __init__(self, gate: Gate, **uvicorn_state: Any) -> None:
        super().__init__(**uvicorn_state)
        self._gate, self._in_message, self._unwanted_bytes, self._renewed = gate, False, 0, 0.0

    def data_received(self, data: bytes) -> None:
        if self._is_between_requests() and data.startswith(_START) and not self._gate.admission.expect():
            self._try_to_refuse(data)
        if self._unwanted_bytes:
            data, self._unwanted_bytes = (
                data[self._unwanted_bytes :],
                max(0, self._unwanted_bytes - len(data)),
            )
            if (now := self.loop.time()) > self._renewed + 1:
                self._renewed = now
                self.on_response_complete()  # starts the idle connection's timer anew
        if data:
            super().data_received(data)

    def on_message_begin(self) -> None:
        self._in_message = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._in_message = False
        super().on_message_complete()

    def _is_between_requests(self) -> bool:
        answered = self.cycle is None or self.cycle.response_complete
        return answered and not (self._in_message or self._unwanted_bytes or self.flow.write_paused)

    def _try_to_refuse(self, data: bytes) -> None:
        """Only where the request's end is beyond doubt."""
        if not (head := _HEADERS.match(data, len(_START))):
            return
        lines = _HEADER.findall(head[1])
        headers = {name.lower(): value for name, value in lines}
        length, connection = headers.get(b"content-length", b""), headers.get(b"connection", b"keep-alive")
        plain = len(headers) == len(lines) and _UNUSUAL.isdisjoint(headers)
        if not (plain and length.isdigit() and len(length) < 8 and connection.lower() == b"keep-alive"):
            return
        if refusal := self._gate.refuse_early(headers):
            (identifier, body), date = refusal, self.server_state.default_headers[0]
            self.transport.write(_REFUSAL % (*date, identifier.encode(), len(body), body))
            self._unwanted_bytes = head.end() + int(length)
