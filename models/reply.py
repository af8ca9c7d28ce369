"""Writing ranked items as JSON straight from arrays. A reply holds up to a thousand numbers for 100 items."""

from functools import partial
from typing import Any

import numpy as np

from ..kernels.cpu.launch import cached_jit, subroutine
from .vocabulary import Strings

Bytes = Any  # an array, in compiled code
_ITEM, _SCORE, _NAME, _ACTIONS, _ESCAPE, _HEX = (
    np.frombuffer(text, np.uint8)
    for text in (b'{"item":', b',"score":', b',"name":', b',"actions":{', b"\\u00", b"0123456789abcdef")
)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _MINUS, _ZERO, _CLOSE = b'"\\,:.-0}'
_TRIPLES = np.frombuffer(b"".join(b"%03d" % number for number in range(1_000)), np.uint8).reshape(-1, 3)
_NUMBER_BYTES = 28


def items_json(
    order: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    chances: np.ndarray,
    ids: Strings,
    names: Strings,
    actions: Strings,
) -> bytes:
    """The objects for `rows[order]`, with commas between. `names` and `actions` may hold no strings."""
    texts = ids.data, ids.starts, names.data, names.starts, actions.data, actions.starts
    return _write(order, rows, scores, chances, *texts).tobytes()


@partial(cached_jit, nogil=True)
def _write(
    order: Any,
    rows: Any,
    scores: Any,
    chances: Any,
    ids: Bytes,
    id_starts: Any,
    names: Bytes,
    name_starts: Any,
    actions: Bytes,
    action_starts: Any,
) -> Bytes:
    named, action_count = len(name_starts) > 1, len(action_starts) - 1
    # An escape takes six bytes.
    room = len(order) * (64 + 6 * len(actions) + _NUMBER_BYTES * (1 + action_count))
    for index in order:
        row = rows[index]
        room += 6 * (
            id_starts[row + 1] - id_starts[row] + (name_starts[row + 1] - name_starts[row] if named else 0)
        )
    out, at = np.empty(room, np.uint8), 0
    for index in order:
        row = rows[index]
        at = _string(out, _raw(out, at, _ITEM), ids, id_starts, row)
        at = _number(out, _raw(out, at, _SCORE), scores[index])
        if named and name_starts[row + 1] - name_starts[row] > 1:
            at = _string(out, _raw(out, at, _NAME), names, name_starts, row)
        if action_count:
            at = _raw(out, at, _ACTIONS)
            for action in range(action_count):
                at = _put(out, _string(out, at, actions, action_starts, action), _COLON)
                at = _put(out, _number(out, at, np.float64(chances[index, action])), _COMMA)
            out[at - 1] = _CLOSE
        at = _put(out, _put(out, at, _CLOSE), _COMMA)
    return out[: max(0, at - 1)]


@subroutine
def _put(out: Bytes, at: int, byte: Any) -> int:
    out[np.uint64(at)] = byte
    return at + 1


@subroutine
def _raw(out: Bytes, at: int, text: Bytes) -> int:
    for index in range(len(text)):
        at = _put(out, at, text[index])
    return at


@subroutine
def _string(out: Bytes, at: int, data: Bytes, starts: Any, row: int) -> int:
    at = _put(out, at, _QUOTE)
    for source in range(starts[row], starts[row + 1] - 1):
        byte = data[np.uint64(source)]
        if byte < 0x20 or (byte == _QUOTE) | (byte == _BACKSLASH):
            at = _put(out, _put(out, _raw(out, at, _ESCAPE), _HEX[byte >> 4]), _HEX[byte & 15])
        else:
            at = _put(out, at, byte)
    return _put(out, at, _QUOTE)


@subroutine
def _number(out: Bytes, at: int, value: float) -> int:
    """With six decimals."""
    if value < 0:
        at = _put(out, at, _MINUS)
    whole, decimals = divmod(np.uint64(np.rint(abs(value) * 1e6)), np.uint64(1_000_000))
    ten, power = np.uint64(10), np.uint64(1)
    while whole >= power * ten:
        power *= ten
    while power > 1:
        at, whole, power = _put(out, at, _ZERO + np.int64(whole // power)), whole % power, power // ten
    at = _put(out, _put(out, at, _ZERO + np.int64(whole)), _POINT)
    for triple in divmod(decimals, np.uint64(1_000)):
        at = _put(
            out, _put(out, _put(out, at, _TRIPLES[triple, 0]), _TRIPLES[triple, 1]), _TRIPLES[triple, 2]
        )
    return at
