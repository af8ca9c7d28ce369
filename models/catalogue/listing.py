"""The catalogue at one moment: which items there are, their names and their attributes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..attributes import HIDDEN_COLUMN, Value, key_and_number
from ..requests.items import Record, record_of
from ..strings import Strings
from .columns import Column
from .vocabulary import UNKNOWN, Vocabulary, texts_at

SHOWN, HIDDEN, GONE = range(3)  # GONE is a new item that was forgotten again
_LEAST_MULTIPLIER = 1e-9  # in place of zero or less, which has no log


class Attributes(NamedTuple):
    """What a version keeps of its item file's columns."""

    texts: Strings  # [items], each a JSON object, or empty
    columns: dict[str, Column]

    @staticmethod
    def of(items: Sequence[Mapping[str, Value]]) -> Attributes:
        encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
        names = dict.fromkeys(name for own in items for name in own)
        columns = {name: Column.of(own.get(name) for own in items) for name in names}
        return Attributes(Strings.of(encode(own) if own else "" for own in items), columns)

    def check(self, items: int) -> None:
        self.texts.check()
        if len(self.texts) != items or not all(isinstance(name, str) for name in self.columns):
            raise ValueError("its attributes are damaged")
        for column in self.columns.values():
            column.check(items)


def trained_records(names: Strings | None, attributes: Attributes | None, rows: np.ndarray) -> list[Record]:
    """What a version says of these rows."""
    nothing = [""] * len(rows)
    texts = texts_at(attributes.texts, rows) if attributes else nothing
    parsed = json.loads(f"[{','.join(text or '{}' for text in texts)}]")
    named = texts_at(names, rows) if names else nothing
    return [record_of(name, own) for name, own in zip(named, parsed, strict=True)]


@dataclass(frozen=True)
class Listing:
    """It never changes, so a request needs no lock. Rows are only ever added.

    Names and attributes are kept by record. An item that changes keeps its row, and gets a new record.
    """

    vocabulary: Vocabulary  # the version's items, and then the new ones
    names: Strings  # by record; or none at all
    columns: Mapping[str, Column]  # by record
    holders: Mapping[str, int]  # how many items have each attribute
    # Both are [rows + 1], and the last entry stands for UNKNOWN. None while nothing is stored or hidden.
    records: np.ndarray | None = None
    states: np.ndarray | None = None

    @staticmethod
    def of(vocabulary: Vocabulary, names: Strings | None, attributes: Attributes | None) -> Listing:
        columns, states = dict(attributes.columns) if attributes else {}, None
        if (marks := columns.get(HIDDEN_COLUMN)) and (hides := marks.keys == key_and_number(True)[0]).any():
            states = np.full(len(vocabulary) + 1, SHOWN, np.uint8)
            states[np.arange(len(vocabulary)).repeat(np.diff(marks.offsets))[hides]] = HIDDEN
            del columns[HIDDEN_COLUMN]
        holders = {name: int(np.count_nonzero(np.diff(x.offsets))) for name, x in columns.items()}
        return Listing(vocabulary, names or Strings.of([]), columns, holders, states=states)

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def barred(self) -> np.ndarray:
        """The rows that no ranking may list."""
        return np.flatnonzero([] if self.states is None else self.states != SHOWN)

    @cached_property
    def recent_gains(self) -> dict[object, np.ndarray]:
        """For `Selection`, since most requests repeat the rules of a recent one."""
        return {}

    def logs_of(self, attribute: str) -> np.ndarray:
        """[rows + 1]: the log of each one's number, or of the median where it has none. Empty if none has."""
        if (logs := self._logs.get(attribute)) is None:
            column = self.columns[attribute]
            records = self.records_of(np.arange(len(self)))
            numbers = np.append(column.numbers, np.nan)[
                np.where(column.sizes(records), column.offsets[records], -1)
            ]
            given = numbers[~np.isnan(numbers)]
            filled = np.nan_to_num(np.append(numbers, np.nan), nan=np.median(given)) if len(given) else given
            logs = self._logs[attribute] = np.log(filled.clip(_LEAST_MULTIPLIER))
        return logs

    @cached_property
    def _logs(self) -> dict[str, np.ndarray]:
        return {}

    def find(self, ids: Strings) -> np.ndarray:
        """Each id's row, or UNKNOWN."""
        rows = self.vocabulary.find(ids)
        return rows if self.states is None else np.where(self.states[rows] == GONE, UNKNOWN, rows)

    def records_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.records is None else self.records[rows]

    def names_of(self, rows: np.ndarray) -> list[str | None]:
        records = self.records_of(rows)
        texts = texts_at(self.names, records.clip(0)) if self.names else [""] * len(rows)
        return [x if x and at != UNKNOWN else None for x, at in zip(texts, records.tolist(), strict=True)]
