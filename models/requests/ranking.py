"""The answer to a rank request."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class RankedItem(NamedTuple):
    item: str
    score: float | None  # None for an item that the model does not know
    name: str | None = None
    actions: dict[str, float] | None = None  # the probability of each, given that the user engages
    because: list[str] | None = None  # with `explain`: the history's items that count most for it
    values: dict[str, float] | None = None  # the expected amount of each
    signals: dict[str, float] | None = None  # with `explain`: what each source and boost adds to the score
    explored: bool | None = None  # True if `explore` gave it its place

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None or key == "score"}


class HistoryUse(NamedTuple):
    """What became of the history's events."""

    used: int
    unknown: int
    truncated: int


@dataclass(frozen=True, slots=True)
class Ranking:
    model_version: int
    items: list[RankedItem]  # best first
    history: HistoryUse

    def to_dict(self) -> dict[str, Any]:
        """The body of the HTTP reply."""
        items = [item.to_dict() for item in self.items]
        return {"model_version": self.model_version, "items": items, "history": self.history._asdict()}
