"""Finding items by name or id. There is no index: the walk starts at the most popular, and ends early."""

import time
from typing import NamedTuple

import numpy as np

from ..strings import Strings
from .vocabulary import UNKNOWN, Vocabulary, texts_at

MAX_SEARCHED = 1_000_000
_CHUNK = 1_024


class Found(NamedTuple):
    items: list[tuple[str, str]]  # (id, name or "")
    partial: bool  # whether the walk ended at MAX_SEARCHED, with room for more


def search(text: str, limit: int, vocabulary: Vocabulary, names: Strings | None, order: np.ndarray) -> Found:
    """The item whose id is `text`, and then, by `order`, those whose id or name holds each of its words."""

    def described(rows: np.ndarray) -> list[tuple[str, str]]:
        rows = rows.astype(np.int64)
        ids = texts_at(vocabulary.ids, rows)
        return list(zip(ids, texts_at(names, rows) if names else [""] * len(ids), strict=True))

    exact, words = vocabulary.rows([text]), set(text.casefold().split())
    found, searched = dict(described(exact[exact != UNKNOWN])), order[:MAX_SEARCHED]
    for start in range(0, len(searched), _CHUNK):
        if len(found) >= limit:
            break
        found.update(_matching(described(searched[start : start + _CHUNK]), words))
        time.sleep(0)  # hands the interpreter's lock to any thread that is ranking
    return Found(list(found.items())[:limit], len(found) < limit and len(searched) < len(order))


def _matching(items: list[tuple[str, str]], words: set[str]) -> list[tuple[str, str]]:
    for word in words:
        items = [item for item in items if word in " ".join(item).casefold()]
    return items
