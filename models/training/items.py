"""The log's items and the item file's, joined into one catalogue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...kernels.jagged import offsets_of
from ..attributes import WORD, Tag
from ..catalogue.describer import Describer, Descriptions, Tags, words_of
from ..catalogue.encoder import TextEncoder
from ..catalogue.listing import Attributes, trained_records
from ..catalogue.text import Text, text_of
from ..catalogue.vocabulary import UNKNOWN, Vocabulary
from ..errors import InputError
from ..logs.event_log import ItemFile
from ..networks.history import positions_in
from ..requests.items import Record
from ..strings import Strings
from .progress import Progress

MAX_TAGS = 20_000
NO_FILE = ItemFile([], None, np.empty((0, 2), np.int64))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of several ranges, end to end."""
    return np.repeat(starts, lengths) + positions_in(lengths)


def numbered_after(known: Sequence[str], ids: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The known ids and then the others, and where each of `ids` is among them."""
    places = {id: place for place, id in enumerate(known)}
    numbers = np.array([places.setdefault(id, len(places)) for id in ids], np.int64)
    return list(places), numbers


class Items(NamedTuple):
    vocabulary: Vocabulary  # the log's items first, in its order
    names: Strings | None
    listed: np.ndarray  # [items], whether the item file has it
    tags: Tags  # of the attributes
    file_tags: np.ndarray  # [tags], each one's number in the item file
    words: Tags  # of the names, numbered on from the attributes'
    tag_names: list[Tag]  # of both
    attributes: Attributes | None
    text: Text | None = None

    def records(self) -> list[Record]:
        return trained_records(self.names, self.attributes, np.arange(len(self.vocabulary)))

    @staticmethod
    def of(
        log_ids: list[str], file: ItemFile | None, with_features: bool, describer: Describer | None = None
    ) -> Items:
        """Join the log's items with the item file's.

        With a describer, the tags are its own, and none is added.
        """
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
        attributes = None
        if any(file.attributes):
            attributes = Attributes.of([file.attributes[at] if at >= 0 else {} for at in entries])

        if describer and describer.tags:
            said = [
                (file.attributes[at], file.names[at] if file.names else "") if at >= 0 else ({}, "")
                for at in entries
            ]
            tags = Tags.of([describer.tags_of(own) for own, _ in said])
            words = Tags.of([describer.words_of(name) for _, name in said])
            return Items(
                vocabulary, names, entries != UNKNOWN, tags, rows[:0], words, [*describer.tags], attributes
            )

        pairs = file.tags if with_features else file.tags[:0]
        tags, file_tags = _tags(rows[pairs[:, 0]], pairs[:, 1], len(vocabulary))
        pairs, spelled = _shared_words(file.names or [] if with_features else [])
        words, kept = _tags(rows[pairs[:, 0]], pairs[:, 1], len(vocabulary))
        words = words._replace(values=words.values + len(file_tags))
        tag_names = [file.tag_names[tag] for tag in file_tags] + [(WORD, spelled[word]) for word in kept]
        return Items(vocabulary, names, entries != UNKNOWN, tags, file_tags, words, tag_names, attributes)

    def with_text(
        self, file: ItemFile | None, model: str | Text | None, progress: Progress = lambda *_: None
    ) -> Items:
        """`model` is a text model's name, or a version's, whose own items must be the first."""
        if model is None:
            return self
        file, texts = file or NO_FILE, [""] * len(self.vocabulary)
        for at, row in enumerate(self.vocabulary.rows(file.ids)):
            texts[row] = text_of(
                file.names[at] if file.names else "", file.attributes[at] if file.attributes else {}
            )
        if isinstance(model, str):
            advance = partial(progress, "Embedding the items' text")
            return self._replace(text=Text.of(TextEncoder.fetch(model), texts, advance))
        vectors = np.concatenate([model.vectors, model.embed(texts[len(model.vectors) :])])
        return self._replace(text=replace(model, vectors=vectors))

    @property
    def descriptions(self) -> Descriptions:
        return Descriptions(self.tags, self.words, self.text.vectors if self.text else None)

    @property
    def described(self) -> np.ndarray:
        """[items], whether it has any tag, word or text."""
        return (np.diff(self.tags.offsets + self.words.offsets) > 0) | (
            self.text.vectors.any(1) if self.text else False
        )

    @property
    def rarities(self) -> np.ndarray:
        """[tags], each one's inverse document frequency."""
        having = np.bincount(np.append(self.tags.values, self.words.values), minlength=len(self.tag_names))
        return np.log((1 + len(self.vocabulary)) / (1 + having), dtype=np.float32)


def _shared_words(names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Pairs of a name's place and a word's number, for the words that two names have; and those words."""
    counts = Counter(word for name in names for word in words_of(name))
    numbers = {word: at for at, word in enumerate(sorted(word for word in counts if counts[word] > 1))}
    pairs = (
        (at, numbers[word]) for at, name in enumerate(names) for word in words_of(name) if word in numbers
    )
    return np.fromiter(pairs, np.dtype((np.int64, 2))), list(numbers)


def _tags(rows: np.ndarray, tags: np.ndarray, items: int) -> tuple[Tags, np.ndarray]:
    """Tags are renumbered by frequency, and the rarest dropped. Also gives their old numbers."""
    by_frequency = np.argsort(-np.bincount(tags), kind="stable")
    numbers = np.argsort(by_frequency)[tags]
    rows, numbers = rows[numbers < MAX_TAGS], numbers[numbers < MAX_TAGS]
    kept = Tags(numbers[np.lexsort([numbers, rows])], offsets_of(np.bincount(rows, minlength=items)))
    return kept, by_frequency[:MAX_TAGS]
