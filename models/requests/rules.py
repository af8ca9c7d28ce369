"""The kinds of value that requests hold."""

import math
from collections.abc import Callable, Mapping, Sized
from contextlib import suppress
from datetime import date
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import RequestError
from ..events import MAX_FEATURES, MAX_ID_BYTES, MAX_SEARCH_BYTES, action_name, context_value
from ..times import readings, unit_of
from .forms import Checked, Form, Rule, Schema, mistake

MAX_LIST = 10_000
MAX_CONTEXT_KEYS = 32
_LARGEST_FEATURE = 1e30
_NUMBERS = (int, float, np.integer, np.floating)


def whole_number(least: int, most: int) -> Rule[int]:
    def check(place: str, value: Any) -> int:
        if not (is_whole(value) and least <= value <= most):
            raise mistake(place, f"must be a whole number from {least} to {most:,}", value)
        return int(value)

    return Rule(check, {"type": "integer", "minimum": least, "maximum": most})


def list_of(rule: Rule[Checked] | Form[Checked]) -> Rule[list[Checked]]:
    def check(place: str, value: Any) -> list[Checked]:
        return [rule.check(f"{place}[{index}]", one) for index, one in enumerate(parse_list(place, value))]

    return Rule(check, array_of(rule.schema))


def array_of(items: Schema) -> Schema:
    return {"type": "array", "items": items, "maxItems": MAX_LIST}


def is_whole(value: object) -> bool:
    """3.0 is 3, as in a log. A float too large to be exact may have been rounded, so it is not."""
    if isinstance(value, float | np.floating):
        return value.is_integer() and bool(np.spacing(abs(value)) <= 1)
    return isinstance(value, int | Integral) and not isinstance(value, bool)


def _boolean(place: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise mistake(place, "must be true or false", value)
    return value


def parse_list(place: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list | tuple | range | np.ndarray):
        raise mistake(place, "must be a list", value)
    if len(value) > MAX_LIST:
        raise RequestError(f"{place}: may hold at most {MAX_LIST:,} entries, not {len(value):,}")
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


def parse_id(place: str, value: Any) -> str:
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_BYTES:
        return value
    if not isinstance(value, str):
        if not is_whole(value):
            raise mistake(place, "an id must be a string or an integer", value)
        value = int(value)
    try:
        size = len(str(value).encode())
    except UnicodeEncodeError:
        raise mistake(place, "an id must be valid Unicode", value) from None
    if not 1 <= size <= MAX_ID_BYTES:
        raise RequestError(f"{place}: an id must have 1 to {MAX_ID_BYTES} bytes, not {size:,}")
    return str(value)


def parse_ids(values: list[Any], place: Callable[[int], str]) -> list[str]:
    """The list is first checked as a whole, at C speed. Only an unusual one is walked entry by entry."""
    kinds = set(map(type, values))
    texts = list(map(str, values)) if kinds == {int} else values
    plain = kinds in ({str}, {int}) and all(texts) and "".join(texts).isascii()
    if plain and max(map(len, texts)) <= MAX_ID_BYTES:
        return texts
    return [parse_id(place(index), value) for index, value in enumerate(values)]


def _ids(place: str, value: Any) -> list[str]:
    return parse_ids(parse_list(place, value), f"{place}[{{}}]".format)


def parse_action(place: str, value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | Real | None):
        raise mistake(place, "must be a string or a number", value)
    return None if value is None else action_name(value) or None


def parse_time(place: str, value: Any) -> float:
    """Unix seconds. A time with no zone is UTC."""
    if isinstance(value, _NUMBERS) and not isinstance(value, bool) and (unit := unit_of(value)) > 0:
        return float(value) / unit
    found = readings(str(value)) if isinstance(value, str | date | np.datetime64) else ()
    if len(found) > 1:
        raise mistake(place, "must leave no doubt of the day and the month, as 2026-01-31 does", value)
    if not found:
        raise mistake(place, "must be Unix time, in seconds to nanoseconds, or a date as in ISO 8601", value)
    return min(found)


def _context(place: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping) or len(value) > MAX_CONTEXT_KEYS:
        raise mistake(place, f"must be an object with at most {MAX_CONTEXT_KEYS} keys", value)
    spelled = {}
    for key, one in value.items():
        if not isinstance(key, str):
            raise mistake(place, "a key must be a string", key)
        parse_id(f"{place} key", key)
        if not isinstance(one, str | Real | np.bool_ | None):
            raise mistake(f"{place}.{key}", "must be a string, a number or a boolean", one)
        if one is not None and (text := context_value(one)):  # pyright: ignore[reportArgumentType]
            spelled[key] = parse_id(f"{place}.{key}", text)
    return spelled


def _search(place: str, value: Any) -> str | None:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise mistake(place, "must be a string of valid Unicode", value)
    if (size := len(value.encode())) > MAX_SEARCH_BYTES:
        raise RequestError(f"{place}: may have at most {MAX_SEARCH_BYTES:,} bytes, not {size:,}")
    return value.strip() or None


def _features(place: str, value: Any) -> dict[str, list[Any]]:
    if not isinstance(value, dict | Mapping) or len(value) > MAX_FEATURES:
        raise mistake(place, f"must be an object with at most {MAX_FEATURES} lists", value)
    names = (parse_id(f"{place} key", name) for name in value)
    return {
        name: _feature(f"{place}.{name}", x)
        for name, x in zip(names, value.values(), strict=True)
        if x is not None
    }


def _feature(place: str, value: Any) -> list[Any]:
    """The list is first checked as a whole, at C speed."""
    values = parse_list(place, value)
    with suppress(TypeError, OverflowError):  # it has a null or a category
        if math.hypot(*values) < _LARGEST_FEATURE:
            return values
    with suppress(TypeError, OverflowError):
        if all(map(_is_plain_feature, set(values))):
            return values
    for at, one in enumerate(values):
        values[at] = one = one.item() if isinstance(one, np.generic) else one
        if isinstance(one, str):
            parse_id(f"{place}[{at}]", one or " ")
        elif one != one:  # which is how Python marks a missing number
            values[at] = None
        elif one is not None and not (isinstance(one, int | float) and abs(one) < _LARGEST_FEATURE):
            raise mistake(f"{place}[{at}]", "must be a finite number, a string, a boolean or null", one)
    return values


def _is_plain_feature(value: Any) -> bool:
    if type(value) is str:
        return value.isascii() and len(value) <= MAX_ID_BYTES
    return value is None or (type(value) in (int, float, bool) and abs(value) < _LARGEST_FEATURE)


def require_lengths(place: str, features: Mapping[str, Sized], count: int, of: str) -> None:
    for name, values in features.items():
        if len(values) != count:
            raise RequestError(
                f"{place}.{name}: must have an entry for each of the {count:,} {of}, not {len(values):,}"
            )


def number_between(least: float, most: float) -> Rule[float]:
    def check(place: str, value: Any) -> float:
        if isinstance(value, bool) or not (isinstance(value, _NUMBERS) and least <= value <= most):
            raise mistake(place, f"must be a number from {least:,.0f} to {most:,.0f}", value)
        return float(value)

    return Rule(check, {"type": "number", "minimum": least, "maximum": most})


SEARCH = Rule(_search, {"type": "string", "maxLength": MAX_SEARCH_BYTES})
_FEATURE = array_of({"type": ["number", "string", "boolean", "null"]})
FEATURES = Rule(
    _features, {"type": "object", "additionalProperties": _FEATURE, "maxProperties": MAX_FEATURES}
)
_CONTEXT_VALUE = {"type": ["string", "number", "boolean"]}
CONTEXT = Rule(_context, {"type": "object", "additionalProperties": _CONTEXT_VALUE})
BOOLEAN = Rule(_boolean, {"type": "boolean"})
ID = Rule(parse_id, {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_BYTES})
IDS = Rule(_ids, array_of(ID.schema))
ACTION = Rule(parse_action, {"type": ["string", "number"]})
TIME = Rule(parse_time, {"type": ["number", "string"], "examples": [1767225600, "2026-01-01T00:00:00Z"]})
