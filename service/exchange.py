"""One HTTP request on its way through the service."""

import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

request_id: ContextVar[str] = ContextVar("request_id", default="-")


@dataclass(slots=True)
class Exchange:
    client_left: Callable[[], Awaitable[bool]]
    refusal: str | None  # why this caller may not touch stored data or swap models
    body: bytes = b""
    arrived: float = field(default_factory=time.perf_counter)
    stages: dict[str, float] = field(default_factory=dict)  # seconds, in order
    _booked: float = 0.0

    def finished(self, stage: str, moment: float | None = None) -> None:
        """Book the time since the stage before."""
        elapsed = (moment or time.perf_counter()) - self.arrived
        self.stages[stage], self._booked = self.stages.get(stage, 0.0) + elapsed - self._booked, elapsed

    def server_timing(self) -> bytes:
        return b", ".join(
            [b"%s;dur=%.2f" % (name.encode(), 1000 * spent) for name, spent in self.stages.items()]
        )
