"""How well an item's name and text attributes match the query, letter for letter."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...arrays import require_kinds, tuple_of
from ...attributes import scalars
from ...catalogue.vocabulary import Vocabulary, texts_at
from ...requests.items import Record
from ...strings import Strings
from ..events import LaterEvents
from ..matching import OF_FIELD, OF_ITEM, Rarities, Texts, as_words, read_matches
from ..source import Candidates, Saved, Source

_MOST_ATTRIBUTES, _MOST_CHARACTERS = 6, 600
_NAME = ""  # in place of an attribute's name


@dataclass(frozen=True)
class Search(Source):
    fields: tuple[str, ...]
    texts: Strings  # [items * fields], from `as_words`
    rarities: Rarities
    lengths: np.ndarray  # [fields], the usual number of words
    later: Strings = field(default_factory=lambda: Strings.of([]))  # of the items that were stored since
    later_places: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, records: Sequence[Record], fields: tuple[str, ...] | None = None) -> Self:
        """records: of the whole catalogue. The fields are, by default, those that most often hold text."""
        if fields is None:
            counts = Counter(
                name
                for record in records
                for name, value in record["attributes"].items()
                if any(isinstance(one, str) and re.search(r"[^\W\d]{2}", one) for one in scalars(value))
            )
            fields = (_NAME, *sorted(name for name, _ in counts.most_common(_MOST_ATTRIBUTES)))
        words = _words_of(records, fields)
        counts_of_words = np.array([text.count(" ") for text in words]).reshape(-1, len(fields))
        lengths = counts_of_words.sum(0).clip(1) / np.count_nonzero(counts_of_words, 0).clip(1)
        texts = Strings.of(words)
        return cls(fields, texts, Rarities.of(texts, len(fields)), lengths)

    @property
    def signals(self) -> Sequence[str]:
        return [*(f"{name or 'name'}, {signal}" for name in self.fields for signal in OF_FIELD), *OF_ITEM]

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        texts = Texts(
            self.texts.data, self.texts.starts, self.later.data, self.later.starts, self.later_places
        )
        for request, start, stop in zip(batch.requests, batch.offsets, batch.offsets[1:], strict=False):
            # A request with no query reads an empty one, so that a server has compiled this when it is warm.
            words = np.frombuffer(as_words(request.search or "").encode(), np.uint8)
            read_matches(
                out[start:stop, column:], words, self.rarities, self.lengths, texts, batch.rows[start:stop]
            )

    def continued(self, name: str, events: LaterEvents) -> Self:
        return self.of(events.records(), self.fields)

    def with_records(self, rows: np.ndarray, records: Sequence[Record]) -> Self:
        words, count = _words_of(records, self.fields), len(self.fields)
        now = (self._words_at(row) for row in rows.tolist())
        changed = [at for at, own in enumerate(now) if own != words[at * count : (at + 1) * count]]
        if not changed:
            return self
        places = np.pad(
            self.later_places, (0, max(0, rows.max() + 1 - len(self.later_places))), constant_values=-1
        )
        places[rows[changed]] = len(self.later) // count + np.arange(len(changed))
        added = Strings.of(text for at in changed for text in words[at * count : (at + 1) * count])
        return replace(self, later=self.later + added, later_places=places)

    def save(self) -> Saved:
        arrays = {"data": self.texts.data, "starts": self.texts.starts, "lengths": self.lengths}
        return Saved({"fields": self.fields}, arrays | self.rarities._asdict())

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        arrays, fields = saved.arrays, tuple(saved.fields["fields"])
        kinds = {
            "data": np.uint8,
            "starts": np.int64,
            "keys": np.int64,
            "values": np.float64,
            "lengths": np.float64,
        }
        require_kinds(arrays, {name: (kind, 1) for name, kind in kinds.items()})
        (texts := Strings(arrays["data"], arrays["starts"])).check()
        rarities, lengths = tuple_of(Rarities, arrays), arrays["lengths"].copy()
        sizes = len(texts), len(rarities.values), len(lengths)
        if (
            sizes != (len(vocabulary) * len(fields), len(rarities.keys) + 1, len(fields))
            or not min(*lengths, rarities.values.min()) > 0
        ):
            raise ValueError("its texts for searches are damaged")
        return cls(fields, texts, rarities, lengths)

    def _words_at(self, row: int) -> list[str]:
        is_later = row < len(self.later_places) and self.later_places[row] >= 0
        texts, place = (self.later, self.later_places[row]) if is_later else (self.texts, row)
        own = place * len(self.fields) + np.arange(len(self.fields))
        return texts_at(texts, own) if own[-1] < len(texts) else []


def _words_of(records: Sequence[Record], fields: Sequence[str]) -> list[str]:
    values = (
        x.get("name") if name == _NAME else x["attributes"].get(name) for x in records for name in fields
    )
    return [as_words(" ".join(map(str, scalars(value)))[:_MOST_CHARACTERS]) for value in values]
