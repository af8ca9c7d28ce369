"""Packing queries into one jagged batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit
from ..attributes import Value
from ..catalogue.selection import Selection
from ..embeddings.table import Lease, Table
from ..events import NO_TIME
from ..feed import ANONYMOUS
from ..networks.history import Events, gap_buckets, history_columns
from ..signals.counters.visitor import Surprises, Visitor
from ..signals.newcomers import Lifts
from ..strings import Strings

SHORTLIST = 500
NO_ROWS = np.empty(0, np.int64)
_NO_CONTEXT: Mapping[str, str] = {}


class Query(NamedTuple):
    """A request in terms of table rows."""

    history: Events  # known events, within max_history, but for the dislikes
    candidates: np.ndarray | None  # None for the whole catalogue
    timestamp: int = NO_TIME
    excluded: np.ndarray = NO_ROWS  # from the whole catalogue
    shortlist: int = SHORTLIST
    selection: Selection | None = None  # the rules, if there are any, and the catalogue that they apply to
    top_k: int = 1  # how many the caps must let through from the shortlist
    lifts: Lifts | None = None
    similar_to: int | None = None  # the table row of the request's `similar_to`
    user: int = ANONYMOUS  # their key, for a version with a user file
    context: Mapping[str, str] = _NO_CONTEXT
    attributes: Mapping[str, Value] = _NO_CONTEXT  # the user's stored ones
    search: str | None = None
    features: np.ndarray | None = None  # [features, candidates], as that source codes them
    explores: bool = False  # whether a shortlist must hold the newest items
    dislikes: np.ndarray = NO_ROWS  # if there is one, all of the history's rows, with each dislike as ~row
    # For a version with live counters, which can score an id that the catalogue lacks:
    visitor: Visitor | None = None
    surprises: Surprises | None = None
    ids: Strings | None = None  # of the candidates, some of whose rows may be UNKNOWN
    excluded_keys: np.ndarray = NO_ROWS

    @property
    def table_rows(self) -> np.ndarray:
        """The named candidates as rows that the table has. The first row stands in for an unknown id."""
        if self.candidates is None:
            return NO_ROWS
        return self.candidates if self.visitor is None else np.maximum(self.candidates, 0)


@dataclass(frozen=True)
class JaggedBatch:
    """B queries with a history each: first those that name candidates, then those that need a shortlist."""

    queries: list[Query]
    lease: Lease | None  # on the U distinct rows that they name, in rising order; None for the whole table
    events: Events  # [L], in table rows
    identities: np.ndarray  # [L], of those rows' vectors
    offsets: np.ndarray  # [B + 1]
    columns: np.ndarray  # [5, L], see history_columns; items index the leased rows
    candidates: np.ndarray  # [C], indices into the leased rows

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def request_gaps(self) -> np.ndarray:
        """[B], the bucket of the time from each history's last event to its request."""
        timestamps = np.array([query.timestamp for query in self.queries])
        return gap_buckets(self.events.times[self.offsets[1:] - 1], timestamps)


def pack(queries: list[Query], table: Table) -> JaggedBatch:
    events = Events(*map(np.concatenate, zip(*(query.history for query in queries), strict=True)))
    named = [query.table_rows for query in queries]
    wanted = np.concatenate([events.items, *named])
    rows, inverse = (None, wanted) if table.in_place(wanted) else _unique(wanted)
    offsets, total = offsets_along([query.history.items for query in queries]), len(events.items)
    columns = history_columns(inverse[:total], events.actions, events.times, offsets)
    identities = table.identities(events.items)
    lease = None if rows is None else table.lease(rows)
    return JaggedBatch(queries, lease, events, identities, offsets, columns, inverse[total:])


def _unique(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """np.unique with its inverse. Sorting each row with its place attached is far faster than an argsort."""
    keyed = _with_places(rows)
    keyed.sort()
    return _split_keys(keyed)


@cached_jit
def _with_places(rows: np.ndarray) -> np.ndarray:
    keyed = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        keyed[index] = rows[index] << 32 | index
    return keyed


@cached_jit
def _split_keys(keyed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, inverse, last = np.empty(len(keyed), np.int64), np.empty(len(keyed), np.int64), -1
    for index in range(len(keyed)):
        last += index == 0 or keyed[index] >> 32 != keyed[index - 1] >> 32
        distinct[last], inverse[keyed[index] & 0xFFFFFFFF] = keyed[index] >> 32, last
    return distinct[: last + 1], inverse


def offsets_along(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Where each would start, laid end to end, and where the last would stop."""
    return np.fromiter(accumulate(map(len, arrays), initial=0), np.int64, len(arrays) + 1)


def end_to_end(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Values and offsets."""
    return np.concatenate(arrays), offsets_along(arrays)
