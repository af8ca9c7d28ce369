"""Reading JSON bodies."""

from typing import Any

from pydantic_core import from_json

from ..models.errors import RequestError
from ..models.request import Request
from ..models.scan import read_with_shortcut


def read_request(body: bytes) -> Request:
    return read_with_shortcut(body, parse_json)


def parse_json(text: bytes) -> Any:
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise RequestError(f"body: not valid JSON ({error})") from None
