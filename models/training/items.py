"""The log's items and the item file's, joined into one catalogue."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...kernels.jagged import offsets_of
from ..catalogue.vocabulary import UNKNOWN, Vocabulary
from ..errors import InputError
from ..logs.event_log import ItemFile
from ..networks.history import positions_in
from ..strings import Strings

MAX_TAGS = 20_000
NO_FILE = ItemFile([], None, np.empty((0, 2), np.int64))


class Tags(NamedTuple):
    """Each item's feature values, as a jagged array."""

    values: np.ndarray
    offsets: np.ndarray

    def take(self, rows: np.ndarray) -> Tags:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return Tags(self.values[spans(self.offsets[rows], lengths)], offsets_of(lengths))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of several ranges, end to end."""
    return np.repeat(starts, lengths) + positions_in(lengths)


class Items(NamedTuple):
    vocabulary: Vocabulary  # the log's items first, in its order
    names: Strings | None
    listed: np.ndarray  # [items], whether the item file has it
    tags: Tags
    file_tags: np.ndarray  # [tags], each one's number in the item file

    @staticmethod
    def of(log_ids: list[str], file: ItemFile | None, with_features: bool) -> Items:
        file = file or NO_FILE
        extra = sorted(set(file.ids).difference(log_ids))
        if file.ids and len(extra) == len(file.ids):
            raise InputError(
                f"the item file shares no id with the log: it has ids like {file.ids[0]!r}, "
                f"and the log has ids like {log_ids[0]!r}"
            )
        vocabulary = Vocabulary.of(log_ids + extra)
        rows, entries = vocabulary.rows(file.ids), np.full(len(vocabulary), UNKNOWN)
        entries[rows] = np.arange(len(rows))
        names = Strings.of(file.names[at] if at >= 0 else "" for at in entries) if file.names else None
        pairs = file.tags if with_features else file.tags[:0]
        return Items(
            vocabulary, names, entries != UNKNOWN, *_tags(rows[pairs[:, 0]], pairs[:, 1], len(vocabulary))
        )


def _tags(rows: np.ndarray, tags: np.ndarray, items: int) -> tuple[Tags, np.ndarray]:
    """Tags are renumbered by frequency, and the rarest dropped. Also gives their old numbers."""
    by_frequency = np.argsort(-np.bincount(tags), kind="stable")
    numbers = np.argsort(by_frequency)[tags]
    rows, numbers = rows[numbers < MAX_TAGS], numbers[numbers < MAX_TAGS]
    kept = Tags(numbers[np.lexsort([numbers, rows])], offsets_of(np.bincount(rows, minlength=items)))
    return kept, by_frequency[:MAX_TAGS]
