"""From an item's name and attributes to a vector, as a version learned it."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...kernels.jagged import offsets_of
from ..attributes import WORD, Tag, Value, folded, key_and_number, scalars, tag_text

_MOST_WORDS, _RAREST = 32, 1_000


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
    """A vector is `start`, plus the mean over the attributes' tags, plus the mean over the name's words."""

    tags: Sequence[Tag]
    vectors: np.ndarray  # [tags, W]
    start: np.ndarray  # [W]

    @staticmethod
    def without_tags(vectors: Tensor, frequencies: np.ndarray) -> Describer:
        return Describer(
            (), np.empty((0, vectors.shape[1]), np.float32), usual_newcomer(vectors, frequencies).numpy()
        )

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

    def describe(self, tags: Sequence[list[int]], words: Sequence[list[int]]) -> np.ndarray:
        """[items, W], from each one's `tags_of` and `words_of`."""
        found = np.tile(self.start, (len(tags), 1))
        for lists in (tags, words) if self.tags else ():
            flat = np.array([tag for own in lists for tag in own], np.int64)
            found += mean_of(self._table, flat, offsets_of(np.array(list(map(len, lists))))).numpy()
        return found

    def check(self, width: int) -> None:
        sound = all(isinstance(x, str | None) and isinstance(y, str | float) for x, y in self.tags)
        shaped = (self.vectors.shape, self.start.shape) == ((len(self.tags), width), (width,))
        if not (sound and shaped and np.isfinite(self.vectors.sum() + self.start.sum())):
            raise ValueError("its tags are damaged")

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
