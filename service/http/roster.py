"""The open connections, and which of them are dropped when time, descriptors or memory run out.

A stranger is a connection that has not yet sent a request with the key; on a server with no key, any request.
The others never fill the last quarter of the places, so a newcomer displaces a stranger, and a probe gets in.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

MAX_UNSENT_BYTES = 64 << 20  # over all the replies that wait for their clients
MAX_IGNORED_BYTES = 128 << 20  # a second, over all the connections that are closing
_REASONS: tuple[str, ...] = ("idle", "unread", "displaced", "flooding")


class Member(Protocol):
    drop_at: float  # the deadline for the client's next step, on the monotonic clock

    @property
    def is_being_served(self) -> bool: ...

    def drop(self) -> None: ...


class Roster(Collector):
    def __init__(self, capacity: int, idle_seconds: float) -> None:
        self.capacity, self._dropped = capacity, dict.fromkeys(_REASONS, 0)
        self._strangers, self._known = OrderedDict[Member, None](), OrderedDict[Member, None]()
        self._unsent, self._unsent_bytes = dict[Member, int](), 0
        self.idle_seconds, self.requests_per_connection = idle_seconds, math.inf
        self.sweep()

    def __len__(self) -> int:
        return len(self._strangers) + len(self._known)

    def add(self, member: Member) -> None:
        self._strangers[member] = None
        if len(self) > self.capacity:
            self._displace(self._strangers)

    def recognise(self, member: Member) -> None:
        """It has sent a request with the key."""
        if member in self._known:
            self._known.move_to_end(member)
        elif 4 * len(self._known) < 3 * self.capacity or self._displace(self._known):
            self._strangers.pop(member, None)
            self._known[member] = None

    def remove(self, member: Member) -> None:
        self._strangers.pop(member, None)
        self._known.pop(member, None)
        self.set_unsent(member, 0)

    def set_unsent(self, member: Member, size: int) -> None:
        self._unsent_bytes += size - self._unsent.pop(member, 0)
        if size:
            self._unsent[member] = size
            while self._unsent_bytes > MAX_UNSENT_BYTES:
                strangers = filter(self._strangers.__contains__, self._unsent)
                self._drop(next(chain(strangers, self._unsent)), "unread")

    def ignore(self, member: Member, size: int) -> None:
        """A closing connection reads on, or a client that is still sending would lose its reply."""
        self._ignored_bytes += size
        if self._ignored_bytes > MAX_IGNORED_BYTES:
            self._drop(member, "flooding")

    def sweep(self) -> None:
        """Drop the connections that are overdue.

        It runs once a second, since a timer for each request would cost more.
        """
        now, self._ignored_bytes = time.monotonic(), 0
        for member in [member for member in chain(self._strangers, self._known) if member.drop_at < now]:
            self._drop(member, "unread" if member in self._unsent else "idle")

    def drop_all(self) -> None:
        for member in [*self._strangers, *self._known]:
            member.drop()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("jagrank_connections", "Open connections", len(self))
        dropped = CounterMetricFamily(
            "jagrank_dropped_connections", "Dropped by the server", labels=["reason"]
        )
        for reason, count in self._dropped.items():
            dropped.add_metric([reason], count)
        yield dropped

    def _displace(self, members: OrderedDict[Member, None]) -> bool:
        """The one whose client has kept the server waiting longest."""
        if oldest := next((member for member in members if not member.is_being_served), None):
            self._drop(oldest, "displaced")
        return oldest is not None

    def _drop(self, member: Member, reason: str) -> None:
        self._dropped[reason] += 1
        self.remove(member)
        member.drop()
