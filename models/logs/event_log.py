"""A log in memory: every user's events in order, as flat arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class EventLog:
    user_ids: list[str]
    item_ids: list[str]
    action_names: list[str]  # numbered from 1, the most frequent first
    offsets: np.ndarray  # [users + 1]
    items: np.ndarray  # [events], indices into item_ids
    actions: np.ndarray  # [events], NO_ACTION where not given
    moments: np.ndarray  # [events], Unix seconds, or row numbers if the log has no times
    columns: dict[str, str | None]  # the column that plays each role
    skipped_rows: int

    @property
    def timed(self) -> bool:
        return self.columns["time"] is not None

    def headline(self) -> str:
        events, users, items = map(len, (self.items, self.user_ids, self.item_ids))
        read = f"Read {events:,} events of {users:,} users on {items:,} items."
        return read + f" Skipped {self.skipped_rows:,} rows with no user or no item." * bool(
            self.skipped_rows
        )

    def summary(self) -> dict[str, Any]:
        doublings = np.bincount(np.frexp(np.diff(self.offsets))[1] - 1)
        return {
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            "events": len(self.items),
            "skipped_rows": self.skipped_rows,
            "first": int(self.moments.min() // 1) if self.timed else None,
            "last": int(self.moments.max() // 1) if self.timed else None,
            "columns": self.columns,
            "actions": dict(zip(self.action_names, np.bincount(self.actions)[1:].tolist(), strict=True)),
            "history_lengths": [
                {"from": 2**power, "to": 2 ** (power + 1) - 1, "users": int(users)}
                for power, users in enumerate(doublings)
            ],
        }


@dataclass(frozen=True)
class ItemFile:
    ids: list[str]
    names: list[str] | None
    tags: np.ndarray  # [pairs, 2]: an index into ids, and a feature value that the item has, numbered from 0
