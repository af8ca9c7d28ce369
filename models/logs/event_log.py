"""A log in memory: every user's events in order, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..attributes import Tag, Value


def doublings(sizes: np.ndarray, counted: str) -> list[dict[str, int]]:
    """How many of the sizes are 1, 2 to 3, 4 to 7, and so on."""
    return [
        {"from": 2**power, "to": 2 ** (power + 1) - 1, counted: int(count)}
        for power, count in enumerate(np.bincount(np.frexp(sizes)[1] - 1))
    ]


def only_used(ids: list[str], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The ids that some code stands for, and the codes as indices into those."""
    used = np.bincount(codes, minlength=len(ids)) > 0
    return list(compress(ids, used)), (used.cumsum(dtype=np.int32) - 1)[codes]


class Column(NamedTuple):
    values: list[str]  # distinct, the most frequent first
    codes: np.ndarray  # int32 indices into values; -1 where missing


def context_at(context: Mapping[str, Column], at: int) -> dict[str, str]:
    """One row's context, as a request would give it."""
    return {name: values[codes[at]] for name, (values, codes) in context.items() if codes[at] >= 0}


def context_of(context: Mapping[str, Column], some: np.ndarray | slice) -> dict[str, Column]:
    return {name: Column(values, codes[some]) for name, (values, codes) in context.items()}


@dataclass(frozen=True)
class EventLog:
    user_ids: list[str]
    item_ids: list[str]
    action_names: list[str]  # numbered from 1, the most frequent first
    offsets: np.ndarray  # [users + 1]
    items: np.ndarray  # [events], indices into item_ids
    actions: np.ndarray  # [events], NO_ACTION where not given
    moments: np.ndarray  # [events], Unix seconds, or their order if the log has no times
    columns: dict[str, str | None]  # the column that plays each role
    skipped_rows: int
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    undated: np.ndarray | None = None  # [events], those of an export that have no time and got the earliest
    context: dict[str, Column] = field(default_factory=dict)  # [events] each
    dislikes: tuple[str, ...] = ()  # among the actions
    doubts: tuple[str, ...] = ()  # what could be read in two ways, so that training stops

    @property
    def timed(self) -> bool:
        return self.columns["time"] is not None

    def headline(self) -> str:
        events, users, items = map(len, (self.items, self.user_ids, self.item_ids))
        read = f"Read {events:,} events of {users:,} users on {items:,} items."
        if self.skipped_rows:
            read += f" Skipped {self.skipped_rows:,} rows with no user or no item."
        if not self.timed and (order := self.columns.get("tie")):
            read += f" Their order is that of {order!r}."
        if self.dislikes:
            read += f" These are dislikes: {', '.join(self.dislikes[:12])}."
        return read

    def only(self, kept: np.ndarray) -> "EventLog":
        """With the events of a mask, and the users and items that those have."""
        if kept.all():
            return self
        sizes = np.add.reduceat(kept, self.offsets[:-1], dtype=np.int64)
        item_ids, items = only_used(self.item_ids, self.items[kept])
        return replace(
            self,
            user_ids=list(compress(self.user_ids, sizes)),
            item_ids=item_ids,
            offsets=np.append(0, sizes[sizes > 0].cumsum()),
            items=items,
            actions=self.actions[kept],
            moments=self.moments[kept],
            undated=None if self.undated is None else self.undated[kept],
            context=context_of(self.context, kept),
        )

    def summary(self) -> dict[str, Any]:
        counts = np.bincount(self.actions, minlength=len(self.action_names) + 1)[1:].tolist()
        return {
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            "events": len(self.items),
            "skipped_rows": self.skipped_rows,
            "first": int(self.moments.min() // 1) if self.timed else None,
            "last": int(self.moments.max() // 1) if self.timed else None,
            "columns": self.columns,
            "actions": dict(zip(self.action_names, counts, strict=True)),
            "dislikes": list(self.dislikes),
            "history_lengths": doublings(np.diff(self.offsets), "users"),
        } | ({"context": {name: len(x.values) for name, x in self.context.items()}} if self.context else {})


@dataclass(frozen=True)
class ItemFile:
    """The ids and features in a file of items, or of users."""

    ids: list[str]
    names: list[str] | None
    tags: np.ndarray  # [pairs, 2]: an index into ids, and a feature value that the item has, numbered from 0
    columns: tuple[str, ...] = ()  # the features, in the order in which their tags are numbered
    tag_columns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # [tags], into columns
    # The columns that became ranges: [ids] float64, NaN where missing.
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    tag_names: Sequence[Tag] = ()
    attributes: Sequence[Mapping[str, Value]] = ()  # for each id
    types: dict[str, str] = field(default_factory=dict)  # of each column, in words

    def type_lines(self) -> list[str]:
        width = max(map(len, self.types), default=0)
        return [f"  {column:<{width}}  {kind}" for column, kind in self.types.items()]
