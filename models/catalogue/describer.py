"""From an item's name and attributes to its vectors, as a version learned them."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...kernels.jagged import offsets_of
from ..attributes import WORD, Tag, Value, folded, key_and_number, scalars, tag_text
from .text import TEXT_SIZE, Text, unit_rows

_MOST_WORDS, _RAREST = 32, 1_000
_SKETCH_SIZES = {"attributes": 64, "words": 128}


class Tags(NamedTuple):
    """Each item's feature values, as a jagged array."""

    values: np.ndarray
    offsets: np.ndarray

    @staticmethod
    def of(lists: Sequence[list[int]]) -> Tags:
        values = np.array([tag for own in lists for tag in own], np.int64)
        return Tags(values, offsets_of(np.array([*map(len, lists)])))

    def take(self, rows: np.ndarray) -> Tags:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        offsets = offsets_of(lengths)
        return Tags(
            self.values[np.arange(offsets[-1]) + (self.offsets[rows] - offsets[:-1]).repeat(lengths)], offsets
        )


class Descriptions(NamedTuple):
    """The tags, words and text vectors of some items."""

    tags: Tags
    words: Tags
    texts: np.ndarray | None = None  # [items, TEXT_SIZE]

    def take(self, rows: np.ndarray) -> Descriptions:
        return Descriptions(
            self.tags.take(rows), self.words.take(rows), None if self.texts is None else self.texts[rows]
        )

    def added_to(self, own: Tensor, weights: Tensor) -> Tensor:
        """[items, W]. weights: a vector for each tag and word, and then for each of the text's numbers."""
        for tags in self.tags, self.words:
            own = own + mean_of(weights, *tags) if len(tags.values) else own
        return own if self.texts is None else own.addmm(own.new_tensor(self.texts), weights[-TEXT_SIZE:])

    def likenesses(self, rarities: np.ndarray) -> dict[str, np.ndarray]:
        """Vectors whose cosines are about those of TF-IDF. Tags share out the places, with either sign."""
        found = {} if self.texts is None else {"text": self.texts}
        for (name, size), (tags, offsets) in zip(_SKETCH_SIZES.items(), self[:2], strict=True):
            sketch, signs = np.zeros((len(offsets) - 1, size), np.float32), (tags * 0x9E3779B1 >> 15 & 2) - 1
            np.add.at(
                sketch, (np.arange(len(sketch)).repeat(np.diff(offsets)), tags % size), signs * rarities[tags]
            )
            found[name] = unit_rows(sketch)
        return found


def words_of(name: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w\w+", folded(name))))[:_MOST_WORDS]


def mean_of(vectors: Tensor, tags: np.ndarray, offsets: np.ndarray) -> Tensor:
    """[items, W], for a jagged array of tags. It is zero for an item with none."""
    indices = (torch.from_numpy(array).to(vectors.device) for array in (tags, offsets))
    return functional.embedding_bag(next(indices), vectors, next(indices), include_last_offset=True)


def usual_newcomer(vectors: Tensor, frequencies: np.ndarray) -> Tensor:
    """[W], the mean of the rarest items that have any events."""
    seen = np.flatnonzero(frequencies) if frequencies.any() else np.arange(len(frequencies))
    rarest = seen[np.argsort(frequencies[seen], kind="stable")[: min(_RAREST, len(seen) // 10 + 1)]]
    return vectors[torch.from_numpy(rarest)].mean(0)


@dataclass(frozen=True)
class Describer:
    """A vector is `start`, plus the means over its tags and over its name's words, plus its text's part."""

    tags: Sequence[Tag]
    vectors: np.ndarray  # the weights of `Descriptions.added_to`
    start: np.ndarray  # [W]
    rarities: np.ndarray  # [tags]
    text: Text | None = None

    @staticmethod
    def without_tags(vectors: Tensor, frequencies: np.ndarray) -> Describer:
        none = np.empty((0, vectors.shape[1]), np.float32)
        return Describer((), none, usual_newcomer(vectors, frequencies).numpy(), none[:, 0])

    def tags_of(self, attributes: Mapping[str, Value]) -> list[int]:
        found = set()
        for name, value in attributes.items():
            for one in scalars(value):
                if name not in self._ranges:
                    found.add(self._numbers.get((name, tag_text(one))))
                elif not math.isnan(number := key_and_number(one)[1]):
                    tops = self._ranges[name]
                    found.add(self._numbers[name, tops[bisect_left(tops, number, hi=len(tops) - 1)]])
        return sorted(found - {None})

    def words_of(self, name: str) -> list[int]:
        return [self._numbers[WORD, word] for word in words_of(name) if (WORD, word) in self._numbers]

    def describe(self, described: Descriptions) -> np.ndarray:
        """[items, W]."""
        own = torch.tensor(self.start).repeat(len(described.tags.offsets) - 1, 1)
        return described.added_to(own, self._table).numpy()

    def check(self, items: int, width: int) -> None:
        rows = len(self.tags) + TEXT_SIZE * bool(self.text)
        sound = all(isinstance(x, str | None) and isinstance(y, str | float) for x, y in self.tags)
        shaped = (self.vectors.shape, self.start.shape, self.rarities.shape) == (
            (rows, width),
            (width,),
            (len(self.tags),),
        )
        if not (
            sound and shaped and np.isfinite(self.vectors.sum() + self.start.sum() + self.rarities.sum())
        ):
            raise ValueError("its tags are damaged")
        if self.text:
            self.text.check(items)

    @cached_property
    def _table(self) -> Tensor:
        return torch.tensor(self.vectors)

    @cached_property
    def _numbers(self) -> dict[Tag, int]:
        return {tag: number for number, tag in enumerate(self.tags)}

    @cached_property
    def _ranges(self) -> dict[str | None, list[float]]:
        ranges: dict[str | None, list[float]] = {}
        for name, top in self.tags:
            if isinstance(top, float):
                ranges.setdefault(name, []).append(top)
        return {name: sorted(tops) for name, tops in ranges.items()}
