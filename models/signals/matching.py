"""Comparing a query's words and letter triples with an item's texts, in compiled code."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined, subroutine
from ..attributes import folded
from ..strings import Strings
from .counters.table import mix

MOST_WORDS = 32  # of a query
OF_FIELD = (
    "BM25",
    "share of words",
    "share of rare words",
    "share of pairs",
    "first match",
    "share of the query's triples",
    "share of its own triples",
    "length",
)
OF_ITEM = (
    "share of rare words",
    "share of rare words, with typos",
    "rarest word matched",
    "rarest word missed",
    "numbers matched",
    "numbers missed",
    "query's words",
    "query's rarest word",
)
_SPACE, _ZERO, _NINE, _S = b" 09s"
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b
_SLOT_BITS = 14
_TYPO_SHARE = 0.5  # of a word's triples, from which it counts as found
# A run of letters or of digits, so that 64gb matches 64 GB. A Chinese or Japanese character is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\d+|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+")


def as_words(text: str) -> str:
    """In lower case and without accents, with a space after each word."""
    return "".join(f"{word} " for word in _WORD.findall(folded(text)))


class Rarities(NamedTuple):
    """BM25's inverse document frequency of each word of the catalogue."""

    keys: np.ndarray  # rising
    values: np.ndarray  # [keys + 1]; the last is of a word that no item has

    @staticmethod
    def of(texts: Strings, fields: int) -> Rarities:
        """texts: [items * fields], from `as_words`."""
        keys, owners = _all_words(texts.data, texts.starts)
        pairs = np.unique(np.stack([keys, owners // fields], 1), axis=0)
        keys, counts = np.unique(pairs[:, 0], return_counts=True)
        counts, items = np.append(counts, 0), len(texts) // fields
        return Rarities(keys, np.log1p((items - counts + 0.5) / (counts + 0.5)))


class Texts(NamedTuple):
    """The fields of every item, from `as_words`. An item that was stored later has them in `later`."""

    data: np.ndarray
    starts: np.ndarray  # [items * fields + 1]
    later_data: np.ndarray
    later_starts: np.ndarray
    later_places: np.ndarray  # by row, which item it is among those; or -1


@inlined
def _next_word(text: np.ndarray, start: int) -> tuple[int, int]:
    """Its key, which a plural shares, and the place of the space after it."""
    key, before, stop = 0, 0, start
    while stop < len(text) and text[stop] != _SPACE:
        key, before, stop = key * 257 + np.int64(text[stop]), key, stop + 1
    is_plural = stop - start > 3 and text[stop - 1] == _S and text[stop - 2] != _S
    return mix(before if is_plural else key, 0), stop


@inlined
def _triple_slot(text: np.ndarray, middle: int) -> Any:
    before = text[middle - 1] if middle else _SPACE
    triple = np.int64(before) << 16 | np.int64(text[middle]) << 8 | np.int64(text[middle + 1])
    return triple * 0x9E3779B1 >> 20 & (1 << _SLOT_BITS) - 1


@cached_jit
def _all_words(data: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's key, and its text."""
    count = np.count_nonzero(data == _SPACE)
    keys, owners, found = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for owner in range(len(starts) - 1):
        text, at = data[starts[owner] : starts[owner + 1] - 1], 0
        while at < len(text):
            keys[found], stop = _next_word(text, at)
            owners[found], found, at = owner, found + 1, stop + 1
    return keys, owners


class _Query(NamedTuple):
    keys: np.ndarray  # [words]
    rarities: np.ndarray  # [words]
    is_number: np.ndarray  # [words]
    slots: np.ndarray  # by a triple's slot, its number from 1; or 0
    triples: np.ndarray  # the number of each word's triples, end to end
    offsets: np.ndarray  # [words + 1], into those
    distinct_triples: int


@cached_jit
def _parsed(text: np.ndarray, known: Rarities) -> _Query:
    words = min(MOST_WORDS, np.count_nonzero(text == _SPACE))
    keys, rarities, is_number = np.empty(words, np.int64), np.empty(words), np.empty(words, np.bool_)
    slots, triples = np.zeros(1 << _SLOT_BITS, np.int16), np.empty(len(text), np.int64)
    offsets, distinct, at = np.zeros(words + 1, np.int64), 0, 0
    for word in range(words):
        keys[word], stop = _next_word(text, at)
        place = np.searchsorted(known.keys, keys[word])
        rarities[word] = known.values[
            place if place < len(known.keys) and known.keys[place] == keys[word] else -1
        ]
        is_number[word], offsets[word + 1] = _ZERO <= text[at] <= _NINE, offsets[word] + stop - at
        for middle in range(at, stop):
            slot = _triple_slot(text, middle)
            if not slots[slot]:
                distinct += 1
                slots[slot] = distinct
            triples[offsets[word] + middle - at] = slots[slot]
        at = stop + 1
    return _Query(keys, rarities, is_number, slots, triples, offsets, distinct)


@partial(cached_jit, nogil=True)
def read_matches(
    out: np.ndarray, text: np.ndarray, known: Rarities, lengths: np.ndarray, texts: Texts, rows: np.ndarray
) -> None:
    """Fills out [rows, fields * OF_FIELD + OF_ITEM], which is zero. lengths: [fields], usual, in words."""
    query, fields = _parsed(text, known), len(lengths)
    counts, found = np.empty(len(query.keys)), np.empty(len(query.keys), np.bool_)
    met_in = np.full(query.distinct_triples + 1, -1)  # the last field that had each triple
    for candidate in range(len(rows) if len(query.keys) else 0):
        row, line, data, starts = rows[candidate], out[candidate], texts.data, texts.starts
        if row < len(texts.later_places) and texts.later_places[row] >= 0:
            row, data, starts = texts.later_places[row], texts.later_data, texts.later_starts
        found[:] = False
        for field in range(fields if (row + 1) * fields < len(starts) else 0):
            own = data[starts[row * fields + field] : starts[row * fields + field + 1] - 1]
            signals = line[field * len(OF_FIELD) :]
            _read_words(signals, own, query, lengths[field], counts, found)
            _read_triples(signals, own, query, met_in, candidate * fields + field)
        _read_item(line[fields * len(OF_FIELD) :], query, found, met_in, candidate * fields)


@subroutine
def _read_words(signals: Any, text: Any, query: _Query, usual: float, counts: Any, found: Any) -> None:
    keys, length, at, pairs, first, before = query.keys, 0, 0, 0, -1, 0
    for word in range(len(keys)):
        counts[word] = 0
    while at < len(text):
        key, stop = _next_word(text, at)
        for word in range(len(keys)):
            if key == keys[word]:
                counts[word] += 1
                pairs |= 1 << word if word and before == keys[word - 1] else 0
                first = length if first < 0 else first
        length, at, before = length + 1, stop + 1, key
    damping, total = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * length / usual), 0.0
    for word in range(len(keys)):
        total += query.rarities[word]
        if counts[word]:
            found[word] = True
            signals[0] += query.rarities[word] * counts[word] * (_SATURATION + 1) / (counts[word] + damping)
            signals[1] += 1 / len(keys)
            signals[2] += query.rarities[word]
            signals[3] += (pairs >> word & 1) / max(1, len(keys) - 1)
    signals[2] /= total
    signals[4], signals[7] = 1 / math.sqrt(1 + first) if first >= 0 else 0.0, math.log(1 + length)


@subroutine
def _read_triples(signals: Any, text: Any, query: _Query, met_in: Any, stamp: int) -> None:
    shared = own = 0
    for middle in range(len(text) - 1):
        if text[middle] != _SPACE:
            triple = query.slots[_triple_slot(text, middle)]
            own, shared = own + 1, shared + (triple > 0 and met_in[triple] != stamp)
            met_in[triple] = stamp
    signals[5], signals[6] = shared / query.distinct_triples, shared / max(1, own)


@subroutine
def _read_item(signals: Any, query: _Query, found: Any, met_in: Any, first_stamp: int) -> None:
    total = 0.0
    for word in range(len(found)):
        rarity, triples, met = (
            query.rarities[word],
            query.triples[query.offsets[word] : query.offsets[word + 1]],
            0,
        )
        for triple in triples:
            met += met_in[triple] >= first_stamp
        share = 1.0 if found[word] else met / len(triples)
        total += rarity
        signals[0] += rarity * found[word]
        signals[1] += rarity * share * (share >= _TYPO_SHARE)
        at = 2 if found[word] else 3
        signals[at] = max(signals[at], rarity)
        signals[at + 2] += query.is_number[word]
        signals[7] = max(signals[7], rarity)
    signals[0], signals[1], signals[6] = signals[0] / total, signals[1] / total, math.log(len(found))
