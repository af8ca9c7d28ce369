"""The attributes of the items that came after training, in the form in which the signals read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...catalogue.vocabulary import Vocabulary, keys_of, subset
from .layout import Fixed, Layout

_NONE = np.empty(0, np.int64)


class Described(NamedTuple):
    """Counting never uses these, so that no count depends on when an item was stored."""

    fixed: Fixed  # the layout's, with a row for each new item too
    keys: np.ndarray = _NONE  # the new items', rising
    rows: np.ndarray = _NONE


class Descriptions:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._tags = layout, list[np.ndarray]()
        self._features = layout.fixed.item_features
        self._by_tag: np.ndarray | None = None

    def update(self, vocabulary: Vocabulary, tags: Mapping[int, list[int]]) -> Described:
        """tags: by row, for those that are new or changed."""
        fixed = self._layout.fixed
        trained, by_tag = len(fixed.tag_offsets) - 1, self._features_by_tag()
        self._tags += [_NONE] * (added := len(vocabulary) - trained - len(self._tags))
        self._features = np.pad(self._features, ((0, added), (0, 0)), constant_values=-1)
        for row, own in tags.items():
            self._tags[row - trained], self._features[row] = (
                np.array(own, np.int64),
                by_tag[own].max(0, initial=-1),
            )
        ends = len(fixed.tags) + np.cumsum(list(map(len, self._tags)))
        grown = fixed._replace(
            tag_offsets=np.append(fixed.tag_offsets, ends),
            tags=np.concatenate([fixed.tags, *self._tags]),
            item_features=self._features,
        )
        keys = keys_of(subset(vocabulary.ids, rows := np.arange(trained, len(vocabulary))))
        return Described(grown, np.sort(keys), rows[keys.argsort()])

    def _features_by_tag(self) -> np.ndarray:
        """[tags, features]: the mean, over the items with a tag, of the feature that its attribute gives."""
        if self._by_tag is None:
            layout, fixed = self._layout, self._layout.fixed
            owners = np.arange(len(fixed.tag_offsets) - 1).repeat(np.diff(fixed.tag_offsets))
            counts = np.bincount(fixed.tags, minlength=len(fixed.tag_columns)).clip(1)
            self._by_tag = np.full((len(counts), len(layout.item_features)), -1, np.float32)
            for at, name in enumerate(layout.item_features):
                own = np.array(layout.attributes, object)[fixed.tag_columns] == name
                sums = np.bincount(fixed.tags, fixed.item_features[owners, at], len(counts))
                self._by_tag[own, at] = (sums / counts)[own]
        return self._by_tag
