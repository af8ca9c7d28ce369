"""Adding new items and users to an impression version's layout.

Features are scaled afresh in every file, and the head knows the old scale. So the items and
users that both have serve as a dictionary. Those keep what they had.
"""

from dataclasses import replace

import numpy as np

from ...catalogue.describer import Tags
from ...feed import Erasures, user_key
from ...logs.event_log import ItemFile
from ...signals.counters.layout import Layout
from ...training.items import NO_FILE, Items
from .planning import features_of

_LEFT_OUT = -1  # in place of the row of a file's entry


def grown_layout(
    layout: Layout, items: Items, item_file: ItemFile | None, user_file: ItemFile | None, erasures: Erasures
) -> Layout:
    fixed, item_file, user_file = layout.fixed, item_file or NO_FILE, user_file or NO_FILE
    rows, places = items.vocabulary.rows(item_file.ids), np.arange(len(fixed.item_features) - 1)
    item_features = _features(
        layout.item_features, fixed.item_features, places, item_file, rows, len(items.listed)
    )
    keys = np.array(list(map(user_key, user_file.ids)), np.int64)
    erased = np.isin(keys, np.fromiter(erasures, np.int64))
    user_keys = np.union1d(fixed.user_keys, keys[~erased])
    places = user_keys.searchsorted(fixed.user_keys)
    rows = np.where(erased, _LEFT_OUT, user_keys.searchsorted(keys))
    user_features = _features(
        layout.user_features, fixed.user_features, places, user_file, rows, len(user_keys)
    )
    arrays = {"user_keys": user_keys}
    tagged = (
        items.tags if len(fixed.tag_columns) else Tags(fixed.tags, np.zeros(len(items.listed) + 1, np.int64))
    )
    arrays |= {"tags": tagged.values, "tag_offsets": tagged.offsets}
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
            examples, asked = examples[given[examples].argsort()], ~known & (given >= 0) & (rows != _LEFT_OUT)
            nearest = given[examples].searchsorted(given[asked]).clip(max=len(examples) - 1)
            table[rows[asked], at] = table[rows[examples[nearest]], at]
    return table
