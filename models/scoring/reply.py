"""Writing ranked items as JSON straight from arrays. A reply holds up to a thousand numbers for 100 items."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...kernels.jit import cached_jit, inlined, subroutine
from ...kernels.jit.simd import prefetch
from ...kernels.jit.words import WORD, Bytes, before_mark, escapes_in, store_word, word_at, word_of
from ..catalogue.listing import Listing
from ..strings import Strings

_ITEM, _SCORE, _NAME = map(word_of, (b'{"item":', b',"score"', b',"name":'))
_QUOTE, _COMMA, _COLON, _MINUS, _ZERO, _CLOSE = b'",:-0}'
_ESCAPES = np.array([word_of(b"\\u%04x" % byte) for byte in range(128)])
# A number below ten is one word, "d.dddddd": an entry of each of these.
_THOUSANDTHS = np.array([word_of(b"%d.%03d" % divmod(number, 1_000)) for number in range(10_000)])
_MILLIONTHS = np.array([word_of(b"\0\0\0\0\0%03d" % number) for number in range(1_000)])
_ITEM_BYTES = 80  # keys, marks and the score


class ItemWriter:
    def __init__(self, predicted: Sequence[str], values: Sequence[str]) -> None:
        """`predicted` names the columns of an item's chances, of which some are `values`."""
        actions = [at for at, name in enumerate(predicted) if name not in values]
        form, blanks = b"", []
        for at in actions:
            form += b"%s%s:" % (b"," if form else b',"actions":{', json.dumps(predicted[at]).encode())
            blanks.append((len(form), at))
            form += b" " * WORD
        self._form = (
            np.frombuffer(form + b"}" * bool(actions), np.uint8),
            np.array(blanks, np.int64).reshape(-1, 2),
        )
        keys = Strings.of(("," if at else ',"values":{') + f"{json.dumps(x)}:" for at, x in enumerate(values))
        self._values = keys.data, keys.starts, np.array(list(map(predicted.index, values)), np.int64)

    def __call__(
        self,
        order: np.ndarray,
        rows: np.ndarray,
        scores: np.ndarray,
        chances: np.ndarray,
        listing: Listing,
        ids: Strings | None,
    ) -> Bytes:
        """The objects for the catalogue's `rows[order]`, with commas between. `ids` are theirs, if given."""
        places = rows if ids is None else np.arange(len(rows))
        ids, names = listing.vocabulary.ids if ids is None else ids, listing.names
        numbers = np.ascontiguousarray(scores), np.ascontiguousarray(chances, np.float32)
        texts = ids.data, ids.starts, names.data, names.starts
        return _write(order, places, listing.records_of(rows), *numbers, *texts, *self._form, *self._values)


@partial(cached_jit, error_model="numpy", nogil=True)
def _write(
    order: Any,
    rows: Any,
    name_rows: Any,
    scores: Any,
    chances: Any,
    ids: Bytes,
    id_starts: Any,
    names: Bytes,
    name_starts: Any,
    form: Bytes,
    blanks: Any,
    keys: Bytes,
    key_starts: Any,
    value_columns: Any,
) -> Bytes:
    """`form` is an item's actions. Each of `blanks` is the place of a probability in it, and its column."""
    named, room = (
        len(name_starts) > 1,
        WORD + len(order) * (_ITEM_BYTES * (1 + len(value_columns)) + len(form) + len(keys)),
    )
    for index in order:
        row, name = rows[index], name_rows[index]
        room += 6 * (id_starts[row + 1] - id_starts[row])  # an escape takes six bytes
        prefetch(ids, (id_starts[row],))
        if named and name >= 0:
            room += 6 * (name_starts[name + 1] - name_starts[name])
            prefetch(names, (name_starts[name],))
    out, at = np.empty(room, np.uint8), 0
    for index in order:
        row, name = rows[index], name_rows[index]
        at = _string(out, _word(out, at, _ITEM), ids, id_starts[row], id_starts[row + 1] - 1)
        at = _number(out, _put(out, _word(out, at, _SCORE), _COLON), scores[index])
        if named and name >= 0 and name_starts[name + 1] - name_starts[name] > 1:
            at = _string(out, _word(out, at, _NAME), names, name_starts[name], name_starts[name + 1] - 1)
        at = _fill_in(out, at, form, blanks, chances, index)
        for value in range(len(value_columns)):
            for byte in keys[key_starts[value] : key_starts[value + 1] - 1]:
                at = _put(out, at, byte)
            at = _number(out, at, np.float64(chances[index, value_columns[value]]))
        at = _put(out, at, _CLOSE) if len(value_columns) else at
        at = _put(out, _put(out, at, _CLOSE), _COMMA)
    return out[: max(0, at - 1)]


@inlined
def _put(out: Bytes, at: int, byte: Any) -> int:
    out[np.uint64(at)] = byte
    return at + 1


@inlined
def _word(out: Bytes, at: int, word: Any) -> int:
    store_word(out, at, word)
    return at + WORD


@inlined
def _fill_in(out: Bytes, at: int, form: Bytes, blanks: Any, chances: Any, index: int) -> int:
    for offset in range(0, len(form), WORD):
        _word(out, at + offset, word_at(form, offset))
    for action in range(len(blanks)):
        _word(out, at + blanks[action, 0], _below_ten(_millionths(chances[index, blanks[action, 1]])))
    return at + len(form)


@subroutine
def _string(out: Bytes, at: int, text: Bytes, start: int, stop: int) -> int:
    at = _put(out, at, _QUOTE)
    while start < stop:
        word = word_at(text, start)
        plain = min(before_mark(escapes_in(word)), stop - start)
        store_word(out, at, word if plain else _ESCAPES[text[start]])
        at, start = at + (plain or 6), start + (plain or 1)
    return _put(out, at, _QUOTE)


@inlined
def _number(out: Bytes, at: int, value: float) -> int:
    """Write a number with six decimals."""
    at = _put(out, at, _MINUS) - (value >= 0)
    tens, rest = divmod(_millionths(value), np.uint64(10_000_000))
    ten, power = np.uint64(10), np.uint64(tens > 0)
    while tens >= power * ten > 0:
        power *= ten
    while power:
        at, tens, power = _put(out, at, _ZERO + np.int64(tens // power)), tens % power, power // ten
    return _word(out, at, _below_ten(rest))


@inlined
def _millionths(value: float) -> Any:
    return np.uint64(np.int64(np.rint(abs(np.float64(value)) * 1e6)))


@inlined
def _below_ten(millionths: Any) -> Any:
    thousand = np.uint64(1_000)
    return _THOUSANDTHS[millionths // thousand] | _MILLIONTHS[millionths % thousand]
