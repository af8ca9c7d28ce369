"""How near the query is to an item's text under the text model, which also knows synonyms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...catalogue.describer import Descriptions
from ...catalogue.text import TEXT_SIZE, Text
from ...errors import InputError
from ...feed import search_key
from ..source import Candidates, Saved, Serving, Source
from .likeness import dots_with, with_rows

_CACHED_QUERIES = 10_000


@dataclass(frozen=True)
class Meaning(Source):
    text: Text | None = None  # the version's, once it is opened
    new: np.ndarray = field(default_factory=lambda: np.empty((0, TEXT_SIZE), np.float32))  # of later items
    _queries: dict[int, np.ndarray] = field(default_factory=dict)  # by key, so that no text is kept

    @property
    def signals(self) -> tuple[str, ...]:
        return ("cosine",)

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        assert self.text
        vectors = self.vectors_of([request.search or "" for request in batch.requests])
        for vector, start, stop in zip(vectors, batch.offsets, batch.offsets[1:], strict=False):
            out[start:stop, column] = dots_with(vector, self.text.vectors, self.new, batch.rows[start:stop])

    def vectors_of(self, searches: Sequence[str]) -> list[np.ndarray]:
        assert self.text
        keys = list(map(search_key, searches))
        found = {key: vector for key in keys if (vector := self._queries.get(key)) is not None}
        if lacking := {key: text for key, text in zip(keys, searches, strict=True) if key not in found}:
            texts = [" ".join(text.casefold().split()) for text in lacking.values()]
            found |= zip(lacking, self.text.embed(texts, are_queries=True), strict=True)
            if len(self._queries) + len(lacking) > _CACHED_QUERIES:
                self._queries.clear()
            self._queries.update(found)
        return [found[key] for key in keys]

    def opened(self, version: Serving) -> Self:
        if not version.text:
            raise InputError("the version reads the meaning of a query, but has no text model")
        return type(self)(version.text)

    def with_new_items(self, name: str, rows: np.ndarray, items: Descriptions, rarities: np.ndarray) -> Self:
        assert self.text and items.texts is not None
        return replace(self, new=with_rows(self.new, rows - len(self.text.vectors), items.texts))

    def save(self) -> Saved:
        return Saved({}, {})
