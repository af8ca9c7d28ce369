"""The answer to a rank request."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class RankedItem(NamedTuple):
    item: str
    score: float | None  # None for an item that the model does not know
    name: str | None = None
    actions: dict[str, float] | None = None  # the probability of each, given that the user engages

    @property
    def because(self) -> list[str] | None:
        """With `explain`: the history's items that count most for it. No field, as callers unpack four."""
        return self.reasons if isinstance(self, _Explained) else None

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict() | {"because": self.because}
        return {key: value for key, value in fields.items() if value is not None or key == "score"}


class _Explained(RankedItem):
    reasons: list[str] | None = None


def explained(item: RankedItem, because: list[str] | None) -> RankedItem:
    if because is not None:
        (item := _Explained(*item)).reasons = because
    return item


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
