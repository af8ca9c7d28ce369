"""From attributes to features: a value counts if two items share it, and many numbers become a few ranges."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...attributes import HIDDEN_COLUMN, Tag, Value, scalars, tag_text
from ..event_log import ItemFile
from .numbers import MOSTLY

RANGES = 16


def is_label(column: str) -> bool:
    """Brand and category numbers are labels, however many there are."""
    return bool(re.search(r"(ids?|code)[\W_]*$", column, re.IGNORECASE))


def item_file(
    ids: list[str],
    names: list[str] | None,
    attributes: Sequence[Mapping[str, Value]],
    columns: Sequence[str] = (),
) -> ItemFile:
    """The columns are, by default, all that the attributes name."""
    columns = tuple(
        x for x in columns or sorted({name for own in attributes for name in own}) if x != HIDDEN_COLUMN
    )
    tags: list[Tag] = []
    holders, tag_columns, numbers = [], [], {}
    for number, column in enumerate(columns):
        values = [own.get(column) for own in attributes]
        if (measures := None if is_label(column) else _as_measures(values)) is not None:
            numbers[column] = measures
        for value, items in _by_value(values) if measures is None else _by_range(measures):
            if len(items) > 1:
                tags.append((column, value))
                holders.append(items)
                tag_columns.append(number)
    owners = np.concatenate([np.empty(0, np.int64), *holders])
    pairs = np.stack([owners, np.arange(len(tags)).repeat(list(map(len, holders)) or 0)], 1)
    pairs = pairs[owners.argsort(kind="stable")]
    return ItemFile(
        ids, names, pairs, columns, np.array(tag_columns, np.int64), numbers, {}, tags, attributes
    )


def _as_measures(values: list[Value | None]) -> np.ndarray | None:
    numbers = np.array([x if type(x) in (int, float) else np.nan for x in values], np.float64)
    given = numbers[~np.isnan(numbers)]
    mostly = len(given) >= MOSTLY * (len(values) - values.count(None))
    return numbers if mostly and len(np.unique(given)) > RANGES else None


def _by_value(values: list[Value | None]) -> list[tuple[str, list[int]]]:
    holders = defaultdict(list)
    for item, value in enumerate(values):
        for text in set(map(tag_text, scalars(value))):
            holders[text].append(item)
    return sorted(holders.items())


def _by_range(numbers: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Each range's highest number, and its items."""
    given = np.flatnonzero(~np.isnan(numbers))
    ranges = -(-RANGES * np.sort(numbers[given]).searchsorted(numbers[given], "right") // len(given))
    for items in (given[ranges == one] for one in np.unique(ranges)):
        yield float(numbers[items].max()), items
