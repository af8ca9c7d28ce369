"""The line between the supervisor and a worker. Connections go down it, and heartbeats come up."""

import signal
import socket
from contextlib import suppress

HEARTBEAT_SECONDS = 1.0


class WorkerEnd(socket.socket):
    """A worker's end of its line to the supervisor. To the HTTP server it is a listening socket."""

    def accept(self) -> tuple[socket.socket, None]:
        message, descriptors, _, _ = socket.recv_fds(self, 1, 1)
        if not message:  # the supervisor has hung up, or died
            signal.raise_signal(signal.SIGTERM)
        if not descriptors:
            raise ConnectionAbortedError
        return socket.socket(fileno=descriptors[0]), None

    def beat(self) -> None:
        with suppress(OSError):
            self.send(b".")


class SupervisorEnd(socket.socket):
    def hand_over(self, connection: socket.socket) -> bool:
        """False if the worker has gone, or has many that it has not picked up."""
        with suppress(OSError):
            return socket.send_fds(self, [b"."], [connection.fileno()]) > 0
        return False

    def heard(self) -> bool:
        """Once it is readable: whether that was a heartbeat, and not the worker's hanging up."""
        with suppress(OSError):
            return bool(self.recv(4_096))
        return False

    def hang_up(self) -> None:
        """The worker takes the connections that are on their way, finishes its requests, and ends."""
        with suppress(OSError):
            self.shutdown(socket.SHUT_WR)


def new_line() -> tuple[SupervisorEnd, WorkerEnd]:
    upper, lower = socket.socketpair()
    ends = SupervisorEnd(fileno=upper.detach()), WorkerEnd(fileno=lower.detach())
    for end in ends:
        end.setblocking(False)
    return ends
