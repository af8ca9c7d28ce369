"""Refusing JSON that would make too many objects. Four megabytes of `[[]],` would take 100 MB as lists."""

from functools import partial

from ...kernels.jit import cached_jit
from ...models.errors import RequestError
from ...models.requests.rules import MAX_LIST

MAX_CONTAINERS, MAX_VALUES = 50_000, 250_000
MAX_DIGITS = 400  # reading an integer takes the square of their number
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_LIST, _CLOSE_LIST, _OPEN, _CLOSE, _ZERO = b'"\\,:[]{}0'


def require_few_values(text: bytes) -> None:
    """`text` may stop short, or go on after the JSON. Whether it is valid is left to the parser."""
    if len(text) <= MAX_CONTAINERS:
        return
    too_many, start, stop = _count(text)
    if too_many:
        field = text[start : min(stop, start + 60)].decode(errors="replace") or "body"
        raise RequestError(
            f"{field}: a list may hold at most {MAX_LIST:,} entries, a number {MAX_DIGITS} digits, and "
            f"a body {MAX_VALUES:,} values, of which {MAX_CONTAINERS:,} may be lists or objects"
        )


def warm_up() -> None:
    _count(b"{}")


@partial(cached_jit, _nrt=False)
def _count(text: bytes) -> tuple[bool, int, int]:
    """Whether a limit is passed, and the span of the top-level key under which that happens."""
    at = depth = containers = commas = digits = 0
    string = key = (0, 0)
    while at < len(text):
        byte, at = text[at], at + 1
        digits = digits + 1 if _ZERO <= byte <= _ZERO + 9 else 0
        if byte == _QUOTE:
            start = at
            while at < len(text) and text[at] != _QUOTE:
                at += 1 + (text[at] == _BACKSLASH)
            string, at = (start, at), at + 1
        elif byte == _COLON and depth == 1:
            key = string
        elif byte == _COMMA:
            commas += 1
        elif byte in (_OPEN, _OPEN_LIST):
            depth, containers = depth + 1, containers + 1
        elif byte in (_CLOSE, _CLOSE_LIST):
            depth -= 1
            if depth <= 0:
                break
        if containers > MAX_CONTAINERS or containers + commas > MAX_VALUES or digits > MAX_DIGITS:
            return True, key[0], key[1]
    return False, 0, 0
