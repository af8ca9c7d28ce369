"""Reading a rank request's two long lists straight from JSON into arrays, with no object for an entry.

It accepts only plain ASCII ids and plain numbers as times. For anything else, a mistake too, it gives up, and
`RANK.parse` reads the whole body; so that alone defines what a request means.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, inlined, subroutine
from ...kernels.jit.words import (
    HIGH_BITS,
    WORD,
    Bytes,
    before_mark,
    escapes_in,
    first_bytes,
    store_word,
    word_at,
    word_of,
)
from ...models.errors import RequestError
from ...models.events import MAX_ID_BYTES, MILLISECONDS_FROM
from ...models.requests.history import History
from ...models.requests.rank import RANK, Request
from ...models.requests.rules import MAX_LIST
from ...models.strings import END, Strings

_UNUSUAL = -1  # in place of a position; reading there gives 0, which nothing accepts
_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _ZERO, _OPEN_LIST, _CLOSE_LIST, _OPEN, _CLOSE = b'"\\,:.0[]{}'
_HISTORY, _CANDIDATES, _ITEM, _ACTION, _TIMESTAMP = (
    (word_of(key[:WORD]), word_of(key[WORD:]), len(key))
    for key in (b'"history"', b'"candidates"', b'"item"', b'"action"', b'"timestamp"')
)
_SHORT_BYTES = 2_048
_EXACT_BELOW = 2**53  # such digits, divided by a power of ten, round as any reader of decimals does


class Split(NamedTuple):
    rest: bytes  # the body with both lists emptied
    history: History
    candidates: Strings


def read_request_quickly(body: bytes, parse_json: Callable[[bytes], Any]) -> Request:
    if split := split_off_lists(body):
        with suppress(RequestError):  # a message about the shortened body would name the wrong place
            # The cache must not keep a user's id or query past their erasure. No key is escaped here.
            cached = (
                len(split.rest) <= _SHORT_BYTES
                and b'"user"' not in split.rest
                and b'"search"' not in split.rest
            )
            parse = _parse_short if cached else _parse
            request = parse(split.rest, parse_json)
            candidates = None if request.candidates is None else split.candidates
            return Request(split.history, candidates, *request[2:])
    return _parse(body, parse_json)


def _parse(body: bytes, parse_json: Callable[[bytes], Any]) -> Request:
    return RANK.parse(parse_json(body))


_parse_short = lru_cache(256)(_parse)  # beside their lists, a caller's requests are mostly the same


def split_off_lists(body: bytes) -> Split | None:
    # No entry takes more room than its JSON did, nor less than two bytes of that.
    texts, most = np.empty((4, len(body) + WORD), np.uint8), min(len(body) // 2, MAX_LIST) + 2
    starts, times = np.empty((3, most), np.int64), np.empty(most)
    size, events, candidates = _split(np.frombuffer(body, np.uint8), texts, starts, times)
    if size == _UNUSUAL:
        return None
    items, actions = Strings(texts[0], starts[0, : events + 1]), Strings(texts[1], starts[1, : events + 1])
    listed = Strings(texts[2], starts[2, : candidates + 1])
    return Split(texts[3, :size].tobytes(), History(items, actions, times[:events]), listed)


@partial(cached_jit, _nrt=False, nogil=True)
def _split(body: Bytes, texts: Bytes, starts: Any, times: Any) -> tuple[int, int, int]:
    """Copies the body to texts[3], but for the entries of the two lists at its top level."""
    at, size, depth, in_string, events, candidates, keys_met = 0, 0, 0, False, 0, 0, 0
    starts[0, 0] = starts[1, 0] = starts[2, 0] = 0
    while at < len(body):
        byte, stop, resume = body[at], at + 1, at + 1
        if byte == _BACKSLASH:
            return _UNUSUAL, 0, 0
        key = 0
        if byte == _QUOTE and depth == 1 and not in_string:
            key = (_after_key(body, at, _HISTORY) >= 0) + 2 * (_after_key(body, at, _CANDIDATES) >= 0)
        if keys_met & key:
            return _UNUSUAL, 0, 0
        keys_met |= key
        value = _after_key(body, at, _HISTORY if key == 1 else _CANDIDATES) if key else _UNUSUAL
        if _byte(body, value) == _OPEN_LIST:  # a null is copied, like any other field
            stop = value + 1
            resume, count = _entries(body, stop, texts, starts, times, key == 1)
            if resume == _UNUSUAL:
                return _UNUSUAL, 0, 0
            events, candidates = (count, candidates) if key == 1 else (events, count)
            depth += 1
        elif byte == _QUOTE:
            in_string = not in_string
        elif not in_string:
            depth += (byte in (_OPEN, _OPEN_LIST)) - (byte in (_CLOSE, _CLOSE_LIST))
        for kept in range(at, stop):
            texts[3, size], size = body[kept], size + 1
        at = resume
    return size, events, candidates


@subroutine
def _entries(
    body: Bytes, at: int, texts: Bytes, starts: Any, times: Any, are_events: bool
) -> tuple[int, int]:
    """Read a list's entries, up to its closing bracket. Returns that place, and their number."""
    at = _skip_space(body, at)
    if _byte(body, at) == _CLOSE_LIST:
        return at, 0
    for index in range(MAX_LIST):
        if not are_events:
            at = _take(body, at, texts[2], starts[2], index, False)
        else:
            times[index], texts[1, starts[1, index]], starts[1, index + 1] = np.nan, END, starts[1, index] + 1
            if _byte(body, at) == _OPEN:
                at = _event(body, at, texts, starts, times, index)
            else:
                at = _take(body, at, texts[0], starts[0], index, False)
        if _byte(body, at) != _COMMA:
            return (at if _byte(body, at) == _CLOSE_LIST else _UNUSUAL), index + 1
        at = _skip_space(body, at + 1)
    return _UNUSUAL, 0


@inlined
def _event(body: Bytes, at: int, texts: Bytes, starts: Any, times: Any, index: int) -> int:
    """A repeated field overwrites the earlier one, as in any JSON reader."""
    has_item, more = False, True
    while more:
        at = _skip_space(body, at + 1)
        initial = _byte(body, at + 1)
        if initial == ord("i"):
            at, has_item = _take(body, _after_key(body, at, _ITEM), texts[0], starts[0], index, False), True
        elif initial == ord("a"):
            at = _take(body, _after_key(body, at, _ACTION), texts[1], starts[1], index, True)
        else:
            at, times[index] = _time(body, _after_key(body, at, _TIMESTAMP))
        more = _byte(body, at) == _COMMA
    return _skip_space(body, at + 1) if has_item and _byte(body, at) == _CLOSE else _UNUSUAL


@inlined
def _time(body: Bytes, at: int) -> tuple[int, float]:
    """Where the next token is, and the Unix seconds."""
    stop, digits, scale = _after_number(body, at, True), 0, 0
    if stop == _UNUSUAL or stop - at > 17:
        return _UNUSUAL, 0.0
    for place in range(np.uint64(at), np.uint64(stop)):
        digits, scale = (
            (digits, 1) if body[place] == _POINT else (10 * digits + body[place] - _ZERO, 10 * scale)
        )
    time = digits / max(scale, 1)
    if digits >= _EXACT_BELOW:
        return _UNUSUAL, 0.0
    if time >= MILLISECONDS_FROM:  # nanoseconds have too many digits to get here
        time /= 1e3 if time < 1e3 * MILLISECONDS_FROM else 1e6
    return _skip_space(body, stop), time


@inlined
def _take(body: Bytes, at: int, text: Bytes, starts: Any, index: int, may_have_point: bool) -> int:
    """Copy a string's or a number's characters to entry `index`. Returns where the next token is."""
    quoted = _byte(body, at) == _QUOTE
    first = at + quoted
    stop = _closing_quote(body, first) if quoted else _after_number(body, at, may_have_point)
    if not 0 < stop - first <= MAX_ID_BYTES:
        return _UNUSUAL
    for offset in range(0, stop - first, WORD):
        store_word(text, starts[index] + offset, word_at(body, first + offset))
    end = starts[index] + stop - first
    text[end], starts[index + 1] = END, end + 1
    return _skip_space(body, stop + quoted)


@inlined
def _closing_quote(body: Bytes, at: int) -> int:
    plain = WORD
    while plain == WORD:
        word = word_at(body, at)
        plain = before_mark(escapes_in(word) | word & HIGH_BITS)
        at += plain
    return at if _byte(body, at) == _QUOTE else _UNUSUAL


@inlined
def _after_key(body: Bytes, at: int, key: Any) -> int:
    """Where the value starts, if this key and a colon are at `at`."""
    head, tail, size = key
    if first_bytes(word_at(body, at), size) != head:
        return _UNUSUAL
    if size > WORD and first_bytes(word_at(body, at + WORD), size - WORD) != tail:
        return _UNUSUAL
    at = _skip_space(body, at + size)
    return _skip_space(body, at + 1) if _byte(body, at) == _COLON else _UNUSUAL


@inlined
def _after_number(body: Bytes, at: int, may_have_point: bool) -> int:
    if not _is_digit(body, at):
        return _UNUSUAL
    at = at + 1 if body[at] == _ZERO else _after_digits(body, at)
    if may_have_point and _byte(body, at) == _POINT and _is_digit(body, at + 1):
        return _after_digits(body, at + 1)
    return at


@inlined
def _after_digits(body: Bytes, at: int) -> int:
    while _is_digit(body, at):
        at += 1
    return at


@inlined
def _is_digit(body: Bytes, at: int) -> bool:
    return _ZERO <= _byte(body, at) <= _ZERO + 9


@inlined
def _skip_space(body: Bytes, at: int) -> int:
    byte = _byte(body, at)
    while byte == 0x20 or (byte < 0x20 and byte in (0x0A, 0x0D, 0x09)):
        at += 1
        byte = _byte(body, at)
    return at


@inlined
def _byte(body: Bytes, at: int) -> Any:
    return np.int64(body[np.uint64(at)]) if np.uint64(at) < np.uint64(len(body)) else 0
