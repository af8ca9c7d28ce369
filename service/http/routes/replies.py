"""The bodies of the replies. A field that is None is left out, but for `score` and `pinned`."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Reply(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Error(Reply):
    error: str


class RankedItem(Reply):
    item: str
    score: float | None
    name: str | None = None
    actions: dict[str, float] | None = None
    because: list[str] | None = None
    values: dict[str, float] | None = None
    signals: dict[str, float] | None = None
    explored: bool | None = None


class HistoryUse(Reply):
    used: int
    unknown: int
    truncated: int


class Ranking(Reply):
    model_version: int
    items: list[RankedItem]
    history: HistoryUse


class Stored(Reply):
    stored: int
    repeated: int


class StoredEvent(Reply):
    item: str
    action: str | None = None
    timestamp: int | float | None = None
    id: str | None = None
    impression: str | None = None
    value: float | None = None


class StoredEvents(Reply):
    events: list[StoredEvent]


class FoundItem(Reply):
    item: str
    name: str | None = None


class FoundItems(Reply):
    items: list[FoundItem]
    partial: bool


class Item(FoundItem):
    attributes: dict[str, Any]
    hidden: bool


class Versions(Reply):
    versions: list[int]
    model_version: int
    pinned: int | None
    shares: dict[int, float] | None = None
    memory_bytes: dict[int, int] | None = None


class Attribute(Reply):
    values: list[str]
    ordered: bool


class LiveVersion(Reply):
    model_version: int
    actions: list[str]
    dislikes: list[str]
    labels: list[str]
    values: list[str]
    features: list[str]
    search: bool
    context: dict[str, list[str]]
    attributes: list[str]
    timestamp: float | None = None
