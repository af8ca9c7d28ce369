"""The parent of the workers: it deals them connections in turn, and replaces one that dies or hangs.

Workers that accepted for themselves would share a burst unevenly, and a kept-alive connection never moves.
"""

import gc
import logging
import multiprocessing
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ...models.errors import InputError
from ..http.server import DRAIN_SECONDS
from .line import HEARTBEAT_SECONDS, SupervisorEnd, WorkerEnd, new_line

_QUIET_SECONDS = 3 * HEARTBEAT_SECONDS  # with no heartbeat for so long, a worker gets no new connections
_HUNG_SECONDS = 60  # and then it is killed
_RETRY_SECONDS = 5  # after a worker that never came to serve
_GLANCE_SECONDS, _CHORE_SECONDS = 0.1, 1.0
_DEALT_AT_ONCE = 256
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Child:
    seat: int
    process: BaseProcess
    line: SupervisorEnd
    heard_at: float | None = None  # its first heartbeat says that it is ready

    def silent_for(self, seconds: float) -> bool:
        return self.heard_at is not None and time.monotonic() - self.heard_at > seconds

    @property
    def serving(self) -> bool:
        return self.heard_at is not None and not self.silent_for(_QUIET_SECONDS)


class Supervisor:
    """It starts no thread, so it can fork at any time."""

    def __init__(self, listener: socket.socket, count: int, work: Callable[[int, WorkerEnd], None]) -> None:
        self._listener, self._count, self._work = listener, count, work
        self._children = deque[_Child]()  # the first is next in turn
        self._vacant = dict.fromkeys(range(count), 0.0)  # seats, and when to fill each
        self._undealt: socket.socket | None = None
        self._started, self._stop_by, self._attended_at = False, None, time.monotonic()

    def run(self, when_ready: Callable[[], None], chore: Callable[[], None]) -> None:
        """Keep the workers running until SIGTERM or Ctrl-C.

        Raises InputError if one ends before all have served.
        """
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._ask_to_stop)
        self._listener.setblocking(False)
        gc.collect()
        gc.freeze()  # or a worker's collections would write to the pages that it shares
        chore_at = 0.0
        try:
            while self._stop_by is None:
                self._fill_seats()
                self._attend()
                if not self._started and sum(child.serving for child in self._children) == self._count:
                    self._started = True
                    _log.info("All %d workers serve", self._count)
                    when_ready()
                if self._started and time.monotonic() > chore_at:
                    chore_at = time.monotonic() + _CHORE_SECONDS
                    chore()
        finally:
            self._stop()

    def _fill_seats(self) -> None:
        for seat in [seat for seat, due in self._vacant.items() if due <= time.monotonic()]:
            ours, theirs = new_line()
            process = multiprocessing.get_context("fork").Process(
                target=self._become_worker, args=(seat, ours, theirs)
            )
            with theirs:
                try:
                    process.start()
                except OSError as error:
                    ours.close()
                    self._vacate(seat, f"could not start: {error.strerror}", _RETRY_SECONDS)
                    continue
            self._children.append(_Child(seat, process, ours))
            del self._vacant[seat]

    def _become_worker(self, seat: int, ours: SupervisorEnd, theirs: WorkerEnd) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C to the whole group
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # A copy that stayed open here would keep the port, or hide the supervisor's death from a sibling.
        for inherited in self._listener, self._undealt, ours, *(child.line for child in self._children):
            if inherited:
                inherited.close()
        self._work(seat, theirs)

    def _attend(self) -> None:
        lines = [child.line for child in self._children if child.line.fileno() >= 0]
        stirring = wait(lines if self._undealt else [self._listener, *lines], _GLANCE_SECONDS)
        away, self._attended_at = time.monotonic() - self._attended_at, time.monotonic()
        for child in list(self._children):
            if child.heard_at is not None and away > _QUIET_SECONDS:  # all were paused, as by `docker pause`
                child.heard_at += away
            if child.line in stirring:
                if child.line.heard():
                    child.heard_at = time.monotonic()
                else:
                    child.line.close()
            elif child.silent_for(_HUNG_SECONDS):
                _log.error("Worker %d has hung or failed for %d s", child.seat, _HUNG_SECONDS)
                child.process.kill()
                child.heard_at = None
            if child.line.fileno() < 0 and self._stop_by is None and not child.process.is_alive():
                self._children.remove(child)
                pause = _RETRY_SECONDS if child.heard_at is None else 0
                self._vacate(child.seat, f"ended with status {child.process.exitcode}", pause)
        self._deal()

    def _vacate(self, seat: int, fate: str, pause: float) -> None:
        if not self._started:
            raise InputError(f"worker {seat} {fate} while the server was starting")
        _log.error("Worker %d %s, and is being replaced", seat, fate)
        self._vacant[seat] = time.monotonic() + pause

    def _deal(self) -> None:
        for _ in range(_DEALT_AT_ONCE):
            try:
                self._undealt = self._undealt or self._listener.accept()[0]
            except OSError:  # none is waiting, or its client has left
                return
            if not self._hand_over(self._undealt):
                return
            self._undealt.close()
            self._undealt = None

    def _hand_over(self, connection: socket.socket) -> bool:
        """If none serves, any will do: it answers the probes, and says why it cannot rank."""
        anyone = not any(child.serving for child in self._children)
        for _ in range(len(self._children)):
            child = self._children[0]
            self._children.rotate(-1)
            if (anyone or child.serving) and child.line.hand_over(connection):
                return True
        return False

    def _ask_to_stop(self, number: int = signal.SIGTERM, _: object = None) -> None:
        if self._stop_by is None:
            self._stop_by = time.monotonic() + DRAIN_SECONDS + 2
        elif number == signal.SIGINT:
            self._stop_by = 0.0

    def _stop(self) -> None:
        self._ask_to_stop()
        self._listener.close()
        for child in self._children:
            child.line.hang_up()
        for child in self._children:
            while child.process.is_alive() and time.monotonic() < (self._stop_by or 0):
                child.process.join(_GLANCE_SECONDS)
            child.process.kill()
            child.process.join()
