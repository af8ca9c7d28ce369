"""A replica's own socket on the shared port, so that no request passes through Ray's proxy."""

import socket
import threading

from ..core import Service
from ..errors import Unavailable
from ..http.accepting import listen
from ..http.server import Server

# The system picks a replica by a hash of the connection. New connections even that out, and find a newcomer.
REQUESTS_PER_CONNECTION = 200


class DirectServer:
    """It runs in a thread, since the replica's own event loop is Ray's."""

    def __init__(self, service: Service) -> None:
        self._options, self._server, self._listening = service.options, Server(service), threading.Event()
        self._server.roster.requests_per_connection = REQUESTS_PER_CONNECTION
        self._thread = threading.Thread(target=self._server.run_once_warm, args=(self._listen,), daemon=True)
        self._thread.start()

    def require_listening(self) -> None:
        """Wait until the replica listens. Raises Unavailable if it ends first."""
        while self._thread.is_alive():
            if self._listening.wait(1):
                return
        raise Unavailable(f"the replica does not listen on port {self._options.port}; its log has the cause")

    def close(self) -> None:
        """Stop, and wait until accepted requests are finished."""
        self._server.stop()
        self._thread.join()

    def _listen(self) -> socket.socket:
        listener = listen(self._options.host, self._options.port, shared=True)
        self._listening.set()
        return listener
