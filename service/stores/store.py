"""What every store promises. Its methods block, may be called from any thread, and raise Unavailable."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ..errors import Unavailable

FORMAT = 1
MAX_EVENTS = 10_000  # for each user; beyond it the oldest go
PATIENCE_SECONDS = 2.0


class Event(NamedTuple):
    item: str
    action: str | None
    timestamp: float | None  # None only from a log with no times; such events come first
    id: str | None = None


class Store(Protocol):
    def append(self, events: Sequence[tuple[str, Event]]) -> int:
        """Store all these (user, event) durably, or none. Returns how many did not repeat an id."""
        ...

    def history(self, user: str) -> list[Event]:
        """Oldest first; ties in the order of arrival."""
        ...

    def erase(self, user: str) -> int:
        """Returns how many events went."""
        ...

    def users(self) -> Iterator[str]: ...

    def pin(self) -> str | None: ...

    def set_pin(self, pin: str) -> None: ...

    def close(self) -> None: ...


def require_format(stored: int) -> None:
    if stored != FORMAT:
        raise Unavailable(
            f"the store has format {stored}, and this jagrank reads format {FORMAT}; upgrade jagrank"
        )
