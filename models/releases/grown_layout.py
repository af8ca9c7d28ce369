"""Adding new items and users to an impression version's layout.

Tags and features are numbered afresh in every file, and the head knows the old numbers. So the items and
users that both have serve as a dictionary. Those keep what they had.
"""

from dataclasses import replace

import numpy as np

from ...kernels.jagged import offsets_of
from ..feed import user_key
from ..logs.event_log import ItemFile
from ..signals.counters.layout import Layout
from ..training.impressions.planning import features_of
from ..training.items import NO_FILE, Items, Tags


def grown_layout(
    layout: Layout, items: Items, item_file: ItemFile | None, user_file: ItemFile | None
) -> Layout:
    fixed, item_file, user_file = layout.fixed, item_file or NO_FILE, user_file or NO_FILE
    rows, places = items.vocabulary.rows(item_file.ids), np.arange(len(fixed.item_features) - 1)
    item_features = _features(
        layout.item_features, fixed.item_features, places, item_file, rows, len(items.listed)
    )
    keys = np.array(list(map(user_key, user_file.ids)), np.int64)
    user_keys = np.union1d(fixed.user_keys, keys)
    places, rows = user_keys.searchsorted(fixed.user_keys), user_keys.searchsorted(keys)
    user_features = _features(
        layout.user_features, fixed.user_features, places, user_file, rows, len(user_keys)
    )
    (tags, offsets), tag_columns = _tags(layout, items, item_file)
    arrays = {"tags": tags, "tag_offsets": offsets, "tag_columns": tag_columns, "user_keys": user_keys}
    return replace(
        layout, fixed=fixed._replace(**arrays, item_features=item_features, user_features=user_features)
    )


def _features(
    names: tuple[str, ...], old: np.ndarray, places: np.ndarray, file: ItemFile, rows: np.ndarray, size: int
) -> np.ndarray:
    """[size + 1, names]. `places` says where the old ones go in it, and `rows` where the file's do."""
    table, (read, values) = np.tile(old[-1], (size + 1, 1)), features_of(file)
    table[places], known = old[:-1], np.isin(rows, places)
    for at, name in enumerate(names):
        given = values[:-1, read.index(name)] if name in read else np.full(len(rows), -1)
        if len(examples := np.flatnonzero(known & (given >= 0))):
            examples, asked = examples[given[examples].argsort()], ~known & (given >= 0)
            nearest = given[examples].searchsorted(given[asked]).clip(max=len(examples) - 1)
            table[rows[asked], at] = table[rows[examples[nearest]], at]
    return table


def _tags(layout: Layout, items: Items, file: ItemFile) -> tuple[Tags, np.ndarray]:
    """A tag of the file is the old one that mostly the same items had, or else a new one."""
    fixed, columns = layout.fixed, layout.fixed.tag_columns.tolist()
    old, owners = len(fixed.tag_offsets) - 1, np.arange(len(items.listed)).repeat(np.diff(items.tags.offsets))
    order = items.tags.values.argsort(kind="stable")
    holders = np.split(
        owners[order], np.bincount(items.tags.values, minlength=len(items.file_tags)).cumsum()[:-1]
    )
    before, numbers = Tags(fixed.tags, fixed.tag_offsets), np.full(len(items.file_tags), -1)
    sizes = np.bincount(before.take(np.flatnonzero(items.listed[:old])).values, minlength=len(columns))
    for tag in np.unique(items.tags.values[owners >= old]).tolist():
        if (name := file.columns[file.tag_columns[items.file_tags[tag]]]) in layout.attributes:
            column, known = layout.attributes.index(name), holders[tag][holders[tag] < old]
            both = np.bincount(before.take(known).values, minlength=len(sizes)) * (
                fixed.tag_columns == column
            )
            overlaps = both / (len(known) + sizes - both).clip(1)
            numbers[tag] = overlaps.argmax() if overlaps.max() > 0.5 else len(columns)
            columns += [column] * int(numbers[tag] == len(columns))
    kept = (owners >= old) & (numbers[items.tags.values] >= 0)
    lengths = np.append(
        np.diff(fixed.tag_offsets), np.bincount(owners[kept], minlength=len(items.listed))[old:]
    )
    return Tags(np.append(fixed.tags, numbers[items.tags.values[kept]]), offsets_of(lengths)), np.array(
        columns, np.int64
    )
