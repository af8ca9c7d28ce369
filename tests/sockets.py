"""HTTP written by hand, for what a proper client would never send."""

import http.client
import json
import socket
from contextlib import contextmanager, suppress

KEY = b"Authorization: Bearer secret\r\n"
PROBE = b"GET /health/live HTTP/1.1\r\n\r\n"


def rank(body=b"{}", headers=KEY):
    return b"POST /v1/rank HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(body), body)


@contextmanager
def connect(server, receive_buffer=None):
    with socket.socket() as connection:
        connection.settimeout(60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect(("127.0.0.1", server.base_url.port))
        stream = connection.makefile("rwb")
        try:
            yield stream
        finally:
            with suppress(ConnectionError):  # it tries once more to send what the server would not take
                stream.close()


def send(stream, data):
    stream.write(data)
    stream.flush()


def read(stream):
    status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
    return status, headers, json.loads(stream.read(int(headers["Content-Length"])))


def is_closed(stream):
    """Waits for that, or for a byte."""
    try:
        return not stream.read(1)
    except ConnectionError:
        return True
