"""What is chosen more often than usual in the request's context, or by users like this one.

A segment is the events that share one value of a column, such as those from a phone.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...arrays import prefixed, require_kinds, tuple_of, under
from ...attributes import Value, scalars
from ...catalogue.vocabulary import Vocabulary
from ...events import context_value
from ...feed import Erased, Erasures, Fact, user_key
from ...logs.event_log import Column, ItemFile
from ..boundary import NO_LOG
from ..context import MISSING, ContextColumn
from ..events import LaterEvents, PastEvents
from ..following import Following, LiveCounts
from ..source import Candidates, Request, Saved, Serving, Source

# So many events are added to those that came and to those that were expected. The head gets a lift for each.
_SMOOTHING = np.array([1.0, 10.0])
_SEGMENT_BITS = 16


class Counts(NamedTuple):
    pairs: np.ndarray  # rising: a column, a code and an item in one number
    by_pair: np.ndarray  # their events
    shares: np.ndarray  # [columns, codes], of all events
    by_item: np.ndarray  # [items + 1]; a new item has none

    @staticmethod
    def of(codes: np.ndarray, items: np.ndarray, catalogue_size: int) -> Counts:
        """codes: [columns, events]."""
        pairs, by_pair = np.unique(_pair(np.arange(len(codes))[:, None], codes, items), return_counts=True)
        shares = np.stack([np.bincount(own, minlength=codes.max() + 1) / len(own) for own in codes])
        return Counts(pairs, by_pair, shares, np.bincount(items, minlength=catalogue_size + 1))

    def lifts(self, column: int, code: int, rows: np.ndarray) -> np.ndarray:
        """[rows, smoothings]: the log of their events in this segment, over those that were expected."""
        wanted = _pair(column, code, rows)
        places = self.pairs.searchsorted(wanted).clip(max=len(self.pairs) - 1)
        came = self.by_pair[places] * (self.pairs[places] == wanted)
        share = self.shares[column, code] if code < self.shares.shape[1] else 0.0
        expected = share * self.by_item.take(rows, mode="clip")
        return np.log((came[:, None] + _SMOOTHING) / (expected[:, None] + _SMOOTHING))


@dataclass(frozen=True)
class ByContext(Source):
    columns: tuple[ContextColumn, ...]
    counts: Counts

    @property
    def signals(self) -> Sequence[str]:
        return [f"lift in {column.name}, {prior:g}" for column in self.columns for prior in _SMOOTHING]

    @property
    def context(self) -> Sequence[ContextColumn]:
        return self.columns

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        for request, start, stop in zip(batch.requests, batch.offsets, batch.offsets[1:], strict=False):
            for at, code in self._segments(request):
                first = column + at * len(_SMOOTHING)
                out[start:stop, first : first + len(_SMOOTHING)] = self.counts.lifts(
                    at, code, batch.rows[start:stop]
                )

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        """The items' lifts in the request's segments, combined as if the columns were independent."""
        rows = np.arange(len(self.counts.by_item) - 1) if rows is None else rows
        lifts = [self.counts.lifts(at, code, rows)[:, -1] for at, code in self._segments(request)]
        return np.array(lifts, np.float32).sum(0) if lifts else None

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        if not events.context or not events.wanted.any():
            return None
        columns = tuple(ContextColumn.of(*named) for named in events.context.items())
        codes = np.stack([column.code_all(events.context[column.name]) for column in columns])
        return cls(columns, _counts(codes, events))

    def save(self) -> Saved:
        return Saved({"columns": list(map(asdict, self.columns))}, prefixed("counts", self.counts._asdict()))

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        return cls(*_loaded(saved))

    def _codes(self, request: Request) -> Iterable[int]:
        return (column.code(request.context.get(column.name)) for column in self.columns)

    def _segments(self, request: Request) -> list[tuple[int, int]]:
        return [(at, code) for at, code in enumerate(self._codes(request)) if code != MISSING]


class UserCodes(LiveCounts):
    """The user file. It has no times, so an erased user's row never counts again."""

    def __init__(self, keys: np.ndarray, codes: np.ndarray) -> None:
        """keys: [users], of which the first of each counts. codes: [users, columns]."""
        self.keys, firsts = np.unique(keys, return_index=True)
        self.codes = codes[firsts]

    def of(self, user: int) -> list[int]:
        at = self.keys.searchsorted(user)
        return self.codes[at].tolist() if user in self.keys[at : at + 1] else []

    def follow(self, facts: Sequence[Fact]) -> None:
        self.erase({fact.user: fact.moment for fact in facts if isinstance(fact, Erased)})

    def erase_features(self, erasures: Erasures) -> None:
        if erasures:
            self.codes[np.isin(self.keys, np.fromiter(erasures, np.int64))] = MISSING


@dataclass(frozen=True)
class ByUser(ByContext):
    users: UserCodes
    token: str
    fitted_at: float

    @property
    def context(self) -> Sequence[ContextColumn]:
        return ()

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        if not (file := events.user_file) or not file.columns or not events.wanted.any():
            return None
        columns = tuple(ContextColumn.of(name, _column(file, name)) for name in file.columns)
        users = _coded(file, columns)
        of_users = np.array([users.of(key) or [MISSING] * len(columns) for key in events.user_keys.tolist()])
        counts = _counts(of_users.repeat(np.diff(events.offsets), 0).T, events)
        return cls(columns, counts, users, uuid.uuid4().hex, time.time())

    def continued(self, name: str, events: LaterEvents) -> Self:
        """The source with the newest user file. The counts stay as they are."""
        new = _coded(events.user_file, self.columns) if events.user_file else self.users
        users = UserCodes(np.append(new.keys, self.users.keys), np.concatenate([new.codes, self.users.codes]))
        kept = ~np.isin(users.keys, np.fromiter(events.erasures, np.int64))
        return replace(self, users=UserCodes(users.keys[kept], users.codes[kept]), token=uuid.uuid4().hex)

    def opened(self, version: Serving) -> Self:
        return replace(self, users=UserCodes(self.users.keys, self.users.codes))

    @property
    def following(self) -> Following:
        return Following(self.users, {}, NO_LOG._replace(start=self.fitted_at), self.token)

    def save(self) -> Saved:
        fields, arrays = super().save()
        own = {"keys": self.users.keys, "codes": self.users.codes}
        return Saved({**fields, "token": self.token, "fitted_at": self.fitted_at}, {**arrays, **own})

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        (columns, counts), (fields, arrays) = _loaded(saved), saved
        require_kinds(arrays, {"keys": (np.int64, 1), "codes": (np.int64, 2)})
        if arrays["codes"].shape != (len(arrays["keys"]), len(columns)) or (arrays["codes"] < 0).any():
            raise ValueError("its user file is damaged")
        users = UserCodes(arrays["keys"], arrays["codes"])
        return cls(columns, counts, users, fields["token"], float(fields["fitted_at"]))

    def _codes(self, request: Request) -> Iterable[int]:
        codes = self.users.of(request.user)
        if not request.attributes:
            return codes
        own = zip(self.columns, codes or [MISSING] * len(self.columns), strict=True)
        stored = request.attributes
        return (
            column.code(_text(stored[column.name])) if column.name in stored else code for column, code in own
        )


def _pair(column: int | np.ndarray, code: int | np.ndarray, item: np.ndarray) -> np.ndarray:
    return (column << _SEGMENT_BITS | code) << 32 | item


def _counts(codes: np.ndarray, events: PastEvents) -> Counts:
    return Counts.of(codes[:, events.wanted], events.items[events.wanted], events.catalogue_size)


def _loaded(saved: Saved) -> tuple[tuple[ContextColumn, ...], Counts]:
    columns = tuple(map(ContextColumn.load, saved.fields["columns"]))
    counts = tuple_of(Counts, under("counts", saved.arrays))
    shaped = counts.pairs.shape == counts.by_pair.shape and counts.shares.shape[:-1] == (len(columns),)
    if not shaped or not all(array.size and 0 <= array.min() <= array.max() < np.inf for array in counts):
        raise ValueError("its counts by segment are damaged")
    return columns, counts


def _coded(file: ItemFile, columns: Sequence[ContextColumn]) -> UserCodes:
    codes = np.stack([column.code_all(_column(file, column.name)) for column in columns], 1)
    return UserCodes(np.array(list(map(user_key, file.ids)), np.int64), codes)


def _column(file: ItemFile, name: str) -> Column:
    """A list of values stands for one value, so that a user is in one segment of each column."""
    numbers: dict[str, int] = {}
    cells = (_text(attributes.get(name)) for attributes in file.attributes)
    codes = [numbers.setdefault(text, len(numbers)) if text else -1 for text in cells]
    return Column(list(numbers), np.array(codes, np.int32))


def _text(value: Value | None) -> str:
    return "|".join(sorted(context_value(str(one)) for one in scalars(value)))
