"""An impression log in memory: what was shown together, and what came of it, as flat arrays."""

import math
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from ..errors import InputError
from .event_log import Column, EventLog, context_at, context_of, doublings, only_used

MAX_LABELS, MAX_VALUES = 16, 8
MAX_CONTEXT_COLUMNS = 32
MAX_SLATE_ROWS = 10_000
SAME_SLATE_SECONDS = 600  # two files' slates that share an id are one only if their times are this close


def cells_at(column: np.ndarray | Column, rows: np.ndarray) -> np.ndarray | Column:
    return column._replace(codes=column.codes[rows]) if isinstance(column, Column) else column[rows]


@dataclass(frozen=True)
class ImpressionLog:
    """Slates are in time order, with ties in file order. A slate's rows are in page order."""

    user_ids: list[str]
    item_ids: list[str]
    labels: tuple[str, ...]  # those that are wanted, then the values, and then the dislikes
    slate_ids: list[str] | None  # None without --slate-col. Slates of different days may share one
    users: np.ndarray  # [slates], indices into user_ids
    moments: np.ndarray  # [slates], the earliest of its rows, in Unix seconds or else in file order
    context: dict[str, Column]  # [slates] each, under the name that the file gives it
    offsets: np.ndarray  # [slates + 1]
    items: np.ndarray  # [rows], indices into item_ids
    positions: np.ndarray | None  # [rows], the log's smallest being 0; None without --position-col
    outcomes: np.ndarray  # [rows, labels] bool; for a value, whether there was an amount
    columns: dict[str, str | None]  # the column that plays each role
    skipped_rows: int
    unmatched_events: int = 0  # with --shown-action, the other actions that follow no showing
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    events: EventLog | None = None  # those actions, if they are many
    dislikes: tuple[str, ...] = ()  # the last of the labels
    doubts: tuple[str, ...] = ()  # what could be read in two ways, so that training stops
    amounts: dict[str, np.ndarray] = field(default_factory=dict)  # [rows] for each value
    features: dict[str, np.ndarray | Column] = field(
        default_factory=dict
    )  # [rows]: numbers or NaN, or categories
    searches: Column | None = None  # [slates]

    @property
    def timed(self) -> bool:
        return self.columns["time"] is not None

    def search_at(self, slate: int) -> str | None:
        return context_at({"": self.searches}, slate).get("") if self.searches else None

    def features_at(self, slate: int) -> dict[str, list[Any]]:
        """One slate's request features, as a request would give them."""
        rows, found = slice(*self.offsets[slate : slate + 2]), {}
        for name, column in self.features.items():
            if isinstance(column, Column):
                found[name] = [
                    column.values[code] if code >= 0 else None for code in column.codes[rows].tolist()
                ]
            else:
                found[name] = [None if math.isnan(number) else number for number in column[rows].tolist()]
        return found

    def slates(self, kept: np.ndarray) -> "ImpressionLog":
        """The log with only the slates of a mask. Users and items keep their numbers."""
        sizes = np.diff(self.offsets)
        rows = kept.repeat(sizes)
        return replace(
            self,
            slate_ids=None if self.slate_ids is None else list(compress(self.slate_ids, kept)),
            users=self.users[kept],
            moments=self.moments[kept],
            context=context_of(self.context, kept),
            offsets=np.append(0, sizes[kept].cumsum()),
            items=self.items[rows],
            positions=None if self.positions is None else self.positions[rows],
            outcomes=self.outcomes[rows],
            amounts={name: column[rows] for name, column in self.amounts.items()},
            features={name: cells_at(column, rows) for name, column in self.features.items()},
            searches=self.searches and self.searches._replace(codes=self.searches.codes[kept]),
        )

    def only(self, kept: np.ndarray) -> "ImpressionLog":
        """With the slates of a mask, and the users and items that those have."""
        if kept.all():
            return self
        log = self.slates(kept)
        (user_ids, users), (item_ids, items) = (
            only_used(log.user_ids, log.users),
            only_used(log.item_ids, log.items),
        )
        return replace(log, user_ids=user_ids, users=users, item_ids=item_ids, items=items)

    def require_both_values(self) -> None:
        """Training needs each label both set and unset. Importing or inspecting a log does not."""
        if not self.labels:
            raise InputError("the log has no action other than --shown-action, so it has no label to learn")
        for name, amounts in self.amounts.items():
            if amounts.min() == amounts.max():
                raise InputError(
                    f"the value {name!r} is {amounts[0]:g} in all of the {len(amounts):,} rows shown"
                )
        for label, count in self._label_counts().items():
            if count in (0, len(self.items)):
                column = self.columns.get("clicked")
                raise InputError(
                    f"the label {label!r}{f', from the column {column!r},' if column else ''} is set in "
                    f"{'all' if count else 'none'} of the {len(self.items):,} rows shown; "
                    "training needs rows with it and rows without"
                )

    def headline(self) -> str:
        rows, slates, users, items = map(len, (self.items, self.users, self.user_ids, self.item_ids))
        return (
            f"Read {rows:,} rows in {slates:,} slates, of {users:,} users and {items:,} items."
            + f" Skipped {self.skipped_rows:,} rows that lack a user, an item or an action."
            * bool(self.skipped_rows)
            + f" {'Took as history' if self.events else 'Skipped'} {self.unmatched_events:,} actions that "
            "follow no showing."
            * bool(self.unmatched_events)
            + f" These are dislikes: {', '.join(self.dislikes)}." * bool(self.dislikes)
        )

    def summary(self) -> dict[str, Any]:
        sizes = np.diff(self.offsets)
        extras = {
            "values": {name: float(column.sum()) for name, column in self.amounts.items()},
            "features": {
                name: "category" if isinstance(x, Column) else "number" for name, x in self.features.items()
            },
            "searches": len(self.searches.values) if self.searches else 0,
        }
        return {
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            "slates": len(self.users),
            "rows": len(self.items),
            "skipped_rows": self.skipped_rows,
            "unmatched_events": self.unmatched_events,
            "first": int(self.moments.min() // 1) if self.timed else None,
            "last": int(self.moments.max() // 1) if self.timed else None,
            "columns": self.columns,
            "labels": self._label_counts(),
            "dislikes": list(self.dislikes),
            "context": {name: len(column.values) for name, column in self.context.items()},
            "slate_sizes": doublings(sizes, "slates"),
            "history_lengths": doublings(np.bincount(self.users, sizes), "users"),
        } | {key: found for key, found in extras.items() if found}

    def _label_counts(self) -> dict[str, int]:
        counts = zip(self.labels, self.outcomes.sum(0).tolist(), strict=True)
        return {label: count for label, count in counts if label not in self.amounts}
