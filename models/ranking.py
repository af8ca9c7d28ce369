"""The answer to a rank request."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class RankedItem(NamedTuple):
    item: str
    score: float | None  # None for an item that the model does not know
    name: str | None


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
        items = [
            {"item": item, "score": score, "name": name} if name else {"item": item, "score": score}
            for item, score, name in self.items
        ]
        return {"model_version": self.model_version, "items": items, "history": self.history._asdict()}
