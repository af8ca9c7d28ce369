"""uvicorn's HTTP protocol, with the limits that it lacks against slow clients and large headers."""

import asyncio
import math
import socket
import struct
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from ..errors import HeadTooLarge, Malformed, Overloaded, ServiceError
from .gate import Gate, Headers, is_ranking
from .roster import Roster
from .whole_replies import WholeReplies

HEAD_SECONDS = 10  # for a new connection's first byte, and from any request's first byte to its last header
REPLY_SECONDS = 10  # for the client to take a reply
MAX_HEAD_BYTES, MAX_HEADERS = 32 << 10, 100
MAX_PIPELINED = 64
_CLOSING_SECONDS = 2
_HALF_CLOSED_SECONDS = 0.25  # for a ranking, after which a client that sends no more is taken to have left
_CHUNK_COST = 64  # in bytes, so that tiny chunks use up an allowance as fast as they use up time
_UNNOTICED_BYTES = 1_024  # so much of a reply may wait for the client before it counts as stalled


class Guard(HttpToolsProtocol):
    def __init__(self, gate: Gate, roster: Roster, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._gate, self._roster = gate, roster
        self.drop_at = monotonic() + HEAD_SECONDS
        self._unanswered = deque[RequestResponseCycle]()
        self._in_head = self._in_body = self._keyed = self._wants_body = False
        self._unparsed_bytes = 0  # at least so many are in the parser, which has no limit of its own
        self._stalled = False  # the client is not taking a reply
        self._deaf = False  # nothing more is parsed
        self._requests_left = roster.requests_per_connection

    # What the roster asks.

    @property
    def is_being_served(self) -> bool:
        return bool(self._unanswered) and not (self._unanswered[0].more_body or self._stalled)

    def drop(self) -> None:
        self._deaf = True
        if self._stalled and (raw := self.transport.get_extra_info("socket")):
            with suppress(OSError):  # a reset, or the system would go on holding its part of the reply
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    # What the transport reports.

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(_UNNOTICED_BYTES, 0)
        self._replies: Any = WholeReplies(transport)
        self._roster.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._roster.remove(self)
        while self._unanswered:  # uvicorn tells only the newest
            _abandon(self._unanswered.pop())
        super().connection_lost(exc)

    def eof_received(self) -> Any:
        """A client that has only finished sending still gets its replies."""
        if not self._unanswered or self._unanswered[-1].more_body or not self.transport.can_write_eof():
            return False
        self._unanswered[-1].keep_alive = False
        if is_ranking(self._unanswered[0].scope):
            self.loop.call_later(_HALF_CLOSED_SECONDS, self.transport.close)
        return True

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stalled, self.drop_at = True, monotonic() + REPLY_SECONDS
        self._roster.set_unsent(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stalled = False
        self._roster.set_unsent(self, 0)
        self._await_client()

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            self._roster.ignore(self, len(data))
            return
        self._unparsed_bytes += len(data)
        super().data_received(b"")  # which stops its timer. It would hide the parser's errors
        try:
            while data:
                data = self._parse(data)
            if self._unparsed_bytes > MAX_HEAD_BYTES:
                raise _too_large()
        except (ServiceError, httptools.HttpParserError) as error:
            self._stop_parsing(_refusal_for(error))

    # What the parser finds.

    def on_message_begin(self) -> None:
        is_closing = self._unanswered and not self._unanswered[-1].keep_alive
        if self._deaf or is_closing or len(self._unanswered) >= MAX_PIPELINED:
            raise Malformed("too many requests at once")
        super().on_message_begin()
        self._in_head, self._head_bytes = True, 0
        self._await_client()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if len(self.headers) >= MAX_HEADERS or self._head_bytes > MAX_HEAD_BYTES:
            raise _too_large()
        if self._in_head:  # or else it is a trailer
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self._head_bytes + len(self.url) > MAX_HEAD_BYTES:
            raise _too_large()
        if self.parser.should_upgrade():
            return
        headers, self._requests_left = dict(self.headers), self._requests_left - 1
        self._keyed = self._gate.has_key(headers)
        if self._keyed:
            self._roster.recognise(self)
        refusal = self._gate.shed(headers) if self._may_shed() else None
        if not refusal:
            super().on_headers_complete()
            self.cycle.transport = self._replies
            self.cycle.keep_alive &= self._requests_left > 0
            self._unanswered.append(self.cycle)
        self._in_head, self._in_body, self._unparsed_bytes = False, True, 0
        self._wants_body = self._keyed and not refusal
        if refusal:
            self._reply(Overloaded.status, *refusal)
        self._await_client()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        if self._wants_body:
            super().on_body(body)
        elif not self._keyed:  # it is never kept, and only a little of it is even parsed
            self._head_bytes += len(body) + _CHUNK_COST
            if self._head_bytes > MAX_HEAD_BYTES:
                raise _too_large()

    def on_message_complete(self) -> None:
        if self._in_body and self._unanswered:
            super().on_message_complete()
            self.cycle.scope["body_has_come"] = True  # pyright: ignore[reportGeneralTypeIssues]
        self._in_body, self._wants_body, self._unparsed_bytes = False, False, 0
        self._await_client()

    def on_response_complete(self) -> None:
        self._replies.flush()
        self._unanswered.popleft()
        super().on_response_complete()
        self._await_client()

    def timeout_keep_alive_handler(self) -> None:
        """The roster drops an idle connection, and counts it. A close would wait for unread replies."""

    def _may_shed(self) -> bool:
        """Through ASGI a 429 takes a third as long as a ranking, so in overload they would take over."""
        if self.url != b"/v1/rank" or self._unanswered or self._stalled or self.expect_100_continue:
            return False
        parser = self.parser
        return self._keyed and parser.get_method() == b"POST" and parser.should_keep_alive()

    def _parse(self, data: bytes) -> bytes:
        """Gives what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            # Java's client offers HTTP/2 so. The parser would skip the body, so it reads the request anew.
            lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            if len(lines) < len(self.headers):
                start = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
                self.parser = httptools.HttpRequestParser(self)
                return b"".join([start, *lines, b"\r\n", data[stop.args[0] :]])
        else:
            return b""
        raise Malformed("this server is no proxy")

    def _stop_parsing(self, error: ServiceError) -> None:
        """Whole requests still get their replies. The broken one gets `error`, if it is next."""
        self._deaf, lacks_reply = True, self._in_head or (self._wants_body and bool(self._unanswered))
        if self._wants_body and self._unanswered:
            _abandon(self._unanswered.pop())
        if self._unanswered:
            self._unanswered[-1].keep_alive = False
            return
        if lacks_reply:
            headers, body = self._gate.refuse(error)
            self._reply(error.status, [*headers, (b"connection", b"close")], body)
        if self.transport.can_write_eof() and not self.transport.is_closing():
            self.transport.write_eof()  # a close would reset the connection, and may lose the reply
        self._await_client()

    def _reply(self, status: int, headers: Headers, body: bytes) -> None:
        if not self.transport.is_closing():
            lines = (b"%s: %s\r\n" % header for header in (*self.server_state.default_headers, *headers))
            self.transport.write(b"".join([STATUS_LINE[status], *lines, b"\r\n", body]))

    def _await_client(self) -> None:
        if self._stalled:
            return
        if self._unanswered:
            self.drop_at = math.inf  # the gate times a body, and `timeout_ms` a ranking
        elif self._deaf or self.transport.is_closing():
            self.drop_at = monotonic() + _CLOSING_SECONDS
        else:
            midway = self._in_head or self._in_body
            self.drop_at = monotonic() + (HEAD_SECONDS if midway else self._roster.idle_seconds)


def _abandon(request: RequestResponseCycle) -> None:
    request.disconnected = True
    request.message_event.set()


def _refusal_for(error: Exception) -> ServiceError:
    cause = error.__context__ or error  # httptools wraps what its callbacks raise
    return cause if isinstance(cause, ServiceError) else Malformed(f"the request is not valid HTTP ({cause})")


def _too_large() -> HeadTooLarge:
    return HeadTooLarge(
        f"headers: with the URL they may have at most {MAX_HEAD_BYTES:,} bytes, in {MAX_HEADERS} lines"
    )
