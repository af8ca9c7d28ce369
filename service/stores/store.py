"""What every store promises. Its methods block, may be called from any thread, and raise Unavailable."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from ...models.errors import RequestError
from ...models.feed import Fact
from ...models.requests.items import Edits, StoredItem
from ..errors import Unavailable

FORMAT = 2
MAX_EVENTS = 10_000  # for each user; beyond it the oldest go
MAX_ITEMS = 1_000_000
PATIENCE_SECONDS = 2.0
IMPRESSIONS_PER_PAGE = 500
PIN = "pin"  # how every pin's name starts
RESTORING = 0  # in place of the format


class Event(NamedTuple):
    item: str
    action: str | None
    timestamp: float | None  # None only from a log with no times; such events come first
    id: str | None = None
    impression: str | None = None  # the id of the impression on which it sets a label


class Impression(NamedTuple):
    id: str
    user: str
    items: list[str]  # in page order
    context: dict[str, str]
    timestamp: float  # no later than its arrival
    model_version: int | None


Label = tuple[str, str | None]  # an item and an action; None is the first label


class Feed(NamedTuple):
    facts: list[Fact]
    position: int  # of the last of these facts, or the `after` that was asked for
    newest: int  # the last position ever given out: below `after` only if the store was replaced


class SplitHistory(NamedTuple):
    older: bytes  # the items of the events before the newest, in any order, each followed by the byte 0xFF
    oldest_time: float | None  # if there are any
    newest: Sequence[tuple[Any, ...]]  # oldest first; each begins with its item, action and time


class ItemPage(NamedTuple):
    stored: dict[str, StoredItem]
    revision: int  # of the last of these, or the `after` that was asked for
    newest: int  # below `after` only if the store was replaced

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]], after: int, newest: int) -> Self:
        """A row is a revision, an id, and the fields of a StoredItem."""
        return cls({item: StoredItem(*now) for _, item, *now in rows}, rows[-1][0] if rows else after, newest)


class Store(Protocol):
    def append(self, events: Sequence[tuple[str, Event]], counted: bool = False) -> int:
        """Store all these (user, event) durably, or none. Returns how many repeated neither id nor label.

        A label enters the feed once its impression is there too, if that holds the item.
        An event with no impression enters it only if `counted`.
        """
        ...

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        """Oldest first; ties in the order of arrival."""
        ...

    def split_history(self, user: str, newest: int) -> SplitHistory:
        """Far quicker than all of a long one."""
        ...

    def edit_items(self, edits: Edits) -> int:
        """Apply all durably, or none, and count the items that changed. Raises RequestError past a limit."""
        ...

    def items(self, after: int, limit: int) -> ItemPage:
        """Those that have changed since a revision, forgotten ones too. Revisions count from 1."""
        ...

    def add_impressions(self, impressions: Sequence[Impression], keep_seconds: float) -> int:
        """Store all these durably, or none. Returns how many were new.

        One that is over `keep_seconds` older than the newest is left out: it may be the retry of one that
        has expired. Each call, an empty one too, also removes some of what has expired: such impressions with
        their labels, and feed entries and labels with no impression that arrived `keep_seconds` ago.
        """
        ...

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        """Oldest first, with the labels of the items that each holds. Read in pages, so not a snapshot."""
        ...

    def newest_impression(self) -> float | None:
        """Its timestamp."""
        ...

    def feed(self, after: int, limit: int) -> Feed:
        """The facts that follow a position, in order. Positions count from 1."""
        ...

    def erase(self, user: str) -> int:
        """Remove the user's data, and make their facts anonymous. Returns how many events went."""
        ...

    def finish_erasures(self) -> None:
        """Remove the traces that erased users left in the files, if that is due. It may take long."""
        ...

    def erased(self, since: float) -> list[int]:
        """The keys of the users who were erased at or after this wall-clock time."""
        ...

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        """Replace this name's checkpoint. Other names' go if they predate an erasure, or are too many."""
        ...

    def saved_counts(self, name: str) -> tuple[int, bytes] | None: ...

    def users(self) -> Iterator[str]: ...

    def pin(self) -> str | None: ...

    def set_pin(self, pin: str) -> None: ...

    def pins(self) -> dict[str, str]:
        """Every channel's, by name."""
        ...

    def mark_served(self) -> None:
        """Keeps a restore away until this store is closed or its process ends. Call it every few seconds."""
        ...

    def close(self) -> None: ...


def removals_per_call(added: int) -> int:
    """How much expired data of each kind a call removes: more than it adds, yet never a long pause."""
    return 1_000 + 2 * added


def added_by(before: Mapping[str, StoredItem], changed: Mapping[str, StoredItem]) -> int:
    """How many more items have a record."""
    had = sum(before[item].record is not None for item in changed if item in before)
    return sum(now.record is not None for now in changed.values()) - had


def has_room(added: int, stored: int) -> bool:
    return stored + added <= MAX_ITEMS


def require_room(added: int, stored: int) -> None:
    if not has_room(added, stored):
        raise RequestError(
            f"items: a store holds at most {MAX_ITEMS:,} items, and has {stored:,}; delete some"
        )


def require_format(stored: int) -> None:
    """Older formats pass, since a store upgrades them."""
    if stored == RESTORING:
        raise Unavailable("a restore of the store is running, or was cut short and must be run again")
    if not 1 <= stored <= FORMAT:
        raise Unavailable(
            f"the store has format {stored}, and this jagrank reads format {FORMAT}; upgrade jagrank"
        )
