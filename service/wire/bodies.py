"""Inflating a body, and reading its JSON."""

import zlib
from typing import Any

from pydantic_core import from_json

from ...models.errors import RequestError
from ...models.requests.rank import Request
from ..errors import TooLarge
from .fast_reader import read_request_quickly
from .json_size import require_few_values

MAX_BODY_BYTES = 4 << 20
_FIRST_BYTES = 512 << 10  # enough to know a bomb by, in an eighth of the time
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def inflate(body: bytes, encoding: str) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise RequestError(f"Content-Encoding: must be gzip or deflate, not {encoding[:20]!r}")
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        inflated = stream.decompress(body, _FIRST_BYTES)
        if not stream.eof:
            require_few_values(inflated)
            inflated += stream.decompress(stream.unconsumed_tail, MAX_BODY_BYTES + 1 - len(inflated))
    except zlib.error as error:
        raise RequestError(f"body: not valid {encoding} ({error})") from None
    if len(inflated) > MAX_BODY_BYTES:
        raise TooLarge(f"body: it may inflate to at most {MAX_BODY_BYTES:,} bytes")
    if not stream.eof or stream.unused_data:
        raise RequestError(f"body: must be exactly one whole {encoding} stream")
    return inflated


def read_request(body: bytes) -> Request:
    return read_request_quickly(body, parse_json)


def parse_json(text: bytes) -> Any:
    require_few_values(text)
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise RequestError(f"body: not valid JSON ({error})") from None
