"""Finding items by name or id, whatever their case, accents and punctuation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit
from ..attributes import folded
from ..strings import Strings
from .listing import GONE, Listing
from .vocabulary import UNKNOWN, texts_at

MAX_SEARCHED = 1_000_000
_BEST_FIRST = 1 << 17  # the most popular items, among which whole words are sought first
_MOST_WHOLE = 2_000  # matches of whole words, among which an exact title is sought
_CHUNK, _BLOCK = 8_192, 256
_MARKS = re.compile(r"[^\w\s]|_")
_YEAR, _ARTICLE = re.compile(r"\s*\(.*\)\s*$"), re.compile(r"^(the|an?) |, (the|an?)$")


def _title(name: str) -> str:
    """What two spellings of a title share. `name` is folded."""
    return "".join(_MARKS.sub("", _ARTICLE.sub("", _YEAR.sub("", name.strip()))).split())


def _searched(id: str, name: str) -> str:
    """A word is there both split at its punctuation and without it, as `spider man` and `spiderman`."""
    parts, whole = _MARKS.sub(" ", name), _MARKS.sub("", name)
    return f"{_MARKS.sub('', id)}\n {parts} {whole * (whole != parts)} "


class Found(NamedTuple):
    items: list[tuple[str, str]]  # (id, name or "")
    partial: bool  # whether the walk ended at MAX_SEARCHED, with room for more


class _Pages:
    """Some rows' ids and names, folded, a chunk at a time as searches first get that far."""

    def __init__(self, listing: Listing, rows: np.ndarray) -> None:
        self._listing, self._rows, self._pages = listing, rows, list[Strings]()

    def matches(self, words: Iterable[str], among: int = MAX_SEARCHED) -> Iterator[int]:
        """The rows below `among` that hold every word."""
        parts = sorted({word.encode() for word in words}, key=len, reverse=True)  # the longest is the rarest
        sought = np.frombuffer(parts[0] if parts else b" ", np.uint8)
        for number, start in enumerate(range(0, min(among, len(self._rows)), _CHUNK)):
            if number == len(self._pages):
                self._pages.append(self._fold(self._rows[start : start + _CHUNK].astype(np.int64)))
            page = self._pages[number]
            for place in _holding(page.data, page.starts, sought).tolist():
                text = page.data[page.starts[place] : page.starts[place + 1]].tobytes()
                if all(word in text for word in parts):
                    yield int(self._rows[start + place])

    def _fold(self, rows: np.ndarray) -> Strings:
        ids, names = texts_at(self._listing.vocabulary.ids, rows), self._listing.names_of(rows)
        return Strings.of(
            _searched(folded(id), folded(name or "")) for id, name in zip(ids, names, strict=True)
        )


class Search:
    """One thread at a time may use it."""

    def __init__(self, trained: Listing, order: np.ndarray) -> None:
        """order: the version's rows, the most popular first."""
        self._trained, self._partial = _Pages(trained, order[:MAX_SEARCHED]), len(order) > MAX_SEARCHED
        self._edited, self._edited_rows = _Pages(trained, order[:0]), order[:0]

    def __call__(self, text: str, limit: int, listing: Listing, renamed: np.ndarray) -> Found:
        """First the item whose title or id is `text`, then names with its words, and then parts of words.

        `renamed` are the rows that are new, or whose name is not the version's. They come last among equals.
        """
        if renamed is not self._edited_rows:
            self._edited, self._edited_rows = _Pages(listing, renamed), renamed
        words = [_MARKS.sub("", word) or word for word in folded(text).split()]
        stale, states = set(renamed.tolist()), listing.states

        def holding(parts: Iterable[str], among: int) -> Iterator[int]:
            yield from (row for row in self._trained.matches(parts, among) if row not in stale)
            yield from (row for row in self._edited.matches(parts) if states is None or states[row] != GONE)

        whole = list(islice(holding([f" {word} " for word in words], _BEST_FIRST), _MOST_WHOLE * bool(words)))
        names, title = listing.names_of(np.array(whole, np.int64)), _title(folded(text))
        rows = chain(
            (row for row, name in zip(whole, names, strict=True) if _title(folded(name or "")) == title),
            (row for row in listing.find(Strings.of([text])).tolist() if row != UNKNOWN),
            whole,
            holding(words, MAX_SEARCHED),
        )
        distinct: dict[int, None] = {}
        while len(distinct) < limit and (row := next(rows, None)) is not None:
            distinct[row] = None
        found = np.array(list(distinct), np.int64)
        items = zip(texts_at(listing.vocabulary.ids, found), listing.names_of(found), strict=True)
        return Found([(id, name or "") for id, name in items], self._partial and len(found) < limit)


@partial(cached_jit, nogil=True)
def _holding(text: Any, starts: Any, word: Any) -> Any:
    """Which strings hold the word. A block is first tested for three of its bytes, in SIMD lanes."""
    found, count, last, end = np.empty(len(starts), np.int64), 0, len(word) - 1, len(text) - len(word) + 1
    for block in range(0, end, _BLOCK):
        size, hopeful = min(_BLOCK, end - block), False
        heads, middles, tails = text[block:], text[block + last // 2 :], text[block + last :]
        for at in range(np.uint64(size)):
            hopeful |= (heads[at] == word[0]) & (middles[at] == word[last // 2]) & (tails[at] == word[last])
        for at in range(size if hopeful else 0):
            same = 0
            while same < len(word) and heads[at + same] == word[same]:
                same += 1
            if same == len(word) and (count == 0 or block + at >= starts[found[count - 1] + 1]):
                found[count], count = np.searchsorted(starts, block + at, "right") - 1, count + 1
    return found[:count]
