"""What every store promises. Its methods block, may be called from any thread, and raise StoreError."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from ..errors import RequestError, StoreError
from ..feed import Fact, user_key
from ..requests.items import Edits, StoredItem

FORMAT = 4
MAX_EVENTS = 10_000  # for each user; beyond it the oldest go
MAX_ITEMS = 1_000_000
PATIENCE_SECONDS = 2.0
IMPRESSIONS_PER_PAGE = 500
REMOVALS_PER_CALL = 2_000  # of each kind of expired data, so that no write waits long
SPAN = 1_024  # positions of the feed for which a store notes the newest moment
RESTORING = 0  # in place of the format

# The names of settings.
PIN = "pin"  # how every pin's name starts
KEEP_SECONDS = "keep_seconds"  # the retention, as text that `float` reads; with none, everything is kept
EXPIRED_UNTIL = "expired_until"  # the newest timestamp of any impression that has expired


class LossyStore(StoreError):
    """It is set up in a way that can lose acknowledged writes."""


class Event(NamedTuple):
    item: str
    action: str | None
    timestamp: float | None  # None only from a log with no times; such events come first
    id: str | None = None
    impression: str | None = None  # the id of the impression on which it sets a label
    value: float | None = None  # an amount. On an impression it needs an id, since amounts add up


class Impression(NamedTuple):
    id: str
    user: str
    items: list[str]  # in page order
    context: dict[str, str]
    timestamp: float  # no later than its arrival
    model_version: int | None
    search: str | None = None
    features: Mapping[str, Sequence[Any]] | None = None  # a list for each, as long as `items`


class Label(NamedTuple):
    item: str
    action: str | None  # None is the first label
    value: float | None = None


# Filled by a write: for the place of each entry that it added, the model version of the impression, if known.
Added = dict[int, int | None]


class StoredImpression(NamedTuple):
    impression: Impression
    labels: list[Label]
    arrived: float


class Size(NamedTuple):
    used_bytes: int
    free_bytes: int  # on its disk, or in its Redis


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
    is_local: bool  # whether `revision` is so quick that an event loop may call it

    def append(
        self,
        events: Sequence[tuple[str, Event]],
        counted: bool = False,
        edits: Edits = (),
        added: Added | None = None,
    ) -> int:
        """Store all these (user, event) and the edits of items durably, or none. Returns the events added.

        An event is left out if it repeats an id or a label, or is dated before its user's erasure.
        A label enters the feed once its impression is there too, if that holds the item.
        An event with no impression enters it only if `counted`. NO_USER has labels, and no history.
        """
        ...

    def history(self, user: str, newest: int = MAX_EVENTS) -> list[Event]:
        """Oldest first; ties in the order of arrival."""
        ...

    def split_history(self, user: str, newest: int) -> SplitHistory:
        """Far quicker than all of a long one."""
        ...

    def revision(self, user: str) -> int | None:
        """It changes with the user's events and attributes. 0 if they have neither, and None if not known."""
        ...

    def delete_event(self, user: str, id: str) -> int:
        """Delete one event, with any label that it set. Returns how many events went."""
        ...

    def merge(self, source: str, target: str) -> int:
        """Give all of one user's data to another, in one step. Returns how many events moved.

        An event or impression that both have is kept once. Another with the same id gets `merged_id`.
        """
        ...

    def describe_users(self, users: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        """Set these attributes of all, or of none. Others stay, and None removes one."""
        ...

    def attributes(self, user: str) -> dict[str, Any]: ...

    def described_users(self) -> dict[str, dict[str, Any]]: ...

    def shown_since(self, user: str, moment: float) -> list[str]:
        """The items of the user's impressions that are no older."""
        ...

    def has_plain_events(self) -> bool:
        """Whether any user may have an event that names no impression. It is quick, whatever the size."""
        ...

    def edit_items(self, edits: Edits) -> int:
        """Apply all durably, or none, and count the items that changed. Raises RequestError past a limit."""
        ...

    def items(self, after: int, limit: int) -> ItemPage:
        """The items that have changed since a revision, forgotten ones too. Revisions count from 1."""
        ...

    def add_impressions(self, impressions: Sequence[Impression], added: Added | None = None) -> int:
        """Store all these durably, or none. Returns how many were added.

        One is left out if it repeats an id, or is dated before its user's erasure. One that is no newer than
        an expired one may have been counted before, so it and its labels stay out of the feed.
        """
        ...

    def find_impressions(self, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], StoredImpression]:
        """The stored impressions among these, by user and id."""
        ...

    def relabel(self, events: Sequence[tuple[str, Event]]) -> None:
        """Set the labels of events that the histories hold already, on impressions that are stored again."""
        ...

    def count_arrived_before(self, moment: float) -> int:
        """How many of the stored impressions did."""
        ...

    def expire(self, arrived_before: float) -> bool:
        """Remove some of the impressions, labels and facts that came earlier. Returns whether any went."""
        ...

    def impressions(self) -> Iterator[tuple[Impression, list[Label]]]:
        """Oldest first, with the labels of the items that each holds. Read in pages, so not a snapshot."""
        ...

    def newest_impression(self) -> float | None:
        """The newest impression's timestamp, or None if there is none."""
        ...

    def feed(self, after: int, limit: int) -> Feed:
        """The facts that follow a position, in order. Positions count from 1."""
        ...

    def spans_since(self, moment: float) -> list[int]:
        """The rising numbers, `position // SPAN`, of the spans that hold a fact dated this late."""
        ...

    def erase(self, user: str) -> int:
        """Remove the data of the user and of all who were merged into them, and make their facts anonymous.

        Returns how many events went.
        """
        ...

    def finish_erasures(self) -> None:
        """Remove the traces that erased users left in the files, if that is due. It may take long."""
        ...

    def erasures(self, since: float = -math.inf) -> dict[int, float]:
        """By a user's key, the wall-clock time of their last erasure, if that is no earlier than `since`."""
        ...

    def save_counts(self, name: str, position: int, data: bytes) -> None:
        """Replace this name's checkpoint. Other names' go if they predate an erasure, or are too many."""
        ...

    def saved_counts(self, name: str) -> tuple[int, bytes] | None: ...

    def users(self) -> Iterator[str]: ...

    def settings(self) -> dict[str, str]: ...

    def change_settings(self, settings: Mapping[str, str]) -> None:
        """Set all of these, or none. The others stay."""
        ...

    def size(self) -> Size: ...

    def mark_served(self, notes: Sequence[str]) -> None:
        """Say that a server uses the store, until it is closed or its process ends. Call it every second.

        That keeps a restore away. A note holds no space or comma.
        """
        ...

    def served(self) -> set[str]:
        """The notes of the servers that use the store now."""
        ...

    def close(self) -> None: ...


def merged_id(id: str, source: str) -> str:
    return f"{id}~{user_key(source):x}"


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
        raise StoreError("a restore of the store is running, or was cut short and must be run again")
    if not 1 <= stored <= FORMAT:
        raise StoreError(
            f"the store has format {stored}, and this jagrank reads format {FORMAT}; upgrade jagrank"
        )
