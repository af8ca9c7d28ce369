"""A rank request's rules: its filter, boosts and caps. They are data, and are never run as code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..attributes import key_and_number
from ..errors import RequestError
from .forms import Rule, mistake, object_of, require_object
from .items import ANY, SCALAR, parse_name, parse_scalar
from .rules import MAX_LIST, array_of, parse_list, whole_number

MAX_CONDITIONS, MAX_DEPTH, MAX_BOOSTS, MAX_CAPS, MAX_BOOST = 64, 4, 16, 4, 1e6
_LISTED, _ORDERED = ("in", "not_in", "all"), ("lt", "lte", "gt", "gte")


class Condition(NamedTuple):
    """Holds if one of the attribute's values has one of the keys, or is a number from `least` to `most`."""

    attribute: str
    keys: tuple[int, ...] = ()  # rising
    least: float = math.inf
    most: float = -math.inf
    negated: bool = False


class Either(NamedTuple):
    options: tuple[Filter, ...]


Filter = tuple[Condition | Either, ...]  # all must hold


def conditions_in(filter: Filter) -> Iterator[Condition]:
    for part in filter:
        if isinstance(part, Condition):
            yield part
        else:
            for option in part.options:
                yield from conditions_in(option)


class _Reader:
    """Counts as it reads, so that a huge filter is refused at once."""

    def __init__(self) -> None:
        self._parts = self._values = 0

    def filter(self, place: str, value: Any, depth: int = 1) -> Filter:
        if not isinstance(value, dict | Mapping):
            raise mistake(place, "must be a JSON object", value)
        if depth > MAX_DEPTH:
            raise RequestError(f"{place}: filters may be nested at most {MAX_DEPTH} deep")
        self._count(place, parts=max(1, len(value)))
        parts: list[Condition | Either] = []
        for name, test in value.items():
            if name == ANY:
                options = enumerate(self._list(own := f"{place}.{ANY}", test))
                parts.append(Either(tuple(self.filter(f"{own}[{n}]", x, depth + 1) for n, x in options)))
            else:
                parts += self._conditions(f"{place}.{parse_name(place, name)}", name, test)
        return tuple(parts)

    def _conditions(self, place: str, name: str, test: Any) -> Iterator[Condition]:
        if isinstance(test, list | tuple):
            raise RequestError(f'{place}: for any of several values, write {{"in": [...]}}')
        if not isinstance(test, dict | Mapping):
            yield Condition(name, key_and_number(parse_scalar(place, test))[:1])
            return
        require_object(place, test, _LISTED + _ORDERED)
        if not test:
            raise RequestError(f"{place}: needs one of {', '.join(_LISTED + _ORDERED)}")
        least, most = -math.inf, math.inf
        for operator, operand in test.items():
            if operator in _LISTED:
                values = self._list(own := f"{place}.{operator}", operand)
                keys = {key_and_number(parse_scalar(own, value))[0] for value in values}
                if operator == "all":
                    self._count(own, parts=len(keys))
                    yield from (Condition(name, (key,)) for key in sorted(keys))
                else:
                    yield Condition(name, tuple(sorted(keys)), negated=operator == "not_in")
                continue
            if math.isnan(bound := key_and_number(parse_scalar(f"{place}.{operator}", operand))[1]):
                raise mistake(f"{place}.{operator}", "must be a number or an ISO 8601 date", operand)
            if operator.startswith("g"):
                least = max(least, bound if operator == "gte" else math.nextafter(bound, math.inf))
            else:
                most = min(most, bound if operator == "lte" else math.nextafter(bound, -math.inf))
        if (least, most) != (-math.inf, math.inf):
            yield Condition(name, (), least, most)

    def _list(self, place: str, value: Any) -> list[Any]:
        if value is None:
            raise mistake(place, "must be a list", value)
        self._count(place, values=len(listed := parse_list(place, value)))
        return listed

    def _count(self, place: str, parts: int = 0, values: int = 0) -> None:
        self._parts, self._values = self._parts + parts, self._values + values
        if self._parts > MAX_CONDITIONS or self._values > MAX_LIST:
            limits = f"{MAX_CONDITIONS} entries and {MAX_LIST:,} listed values"
            raise RequestError(f"{place}: a filter, or all boosts together, may have at most {limits}")


class Boost(NamedTuple):
    filter: Filter
    by: float


def _boosts(place: str, value: Any) -> tuple[Boost, ...]:
    if len(listed := parse_list(place, value)) > MAX_BOOSTS:
        raise RequestError(f"{place}: may hold at most {MAX_BOOSTS} boosts, not {len(listed):,}")
    reader, boosts = _Reader(), []
    for index, boost in enumerate(listed):
        require_object(own := f"{place}[{index}]", boost, Boost._fields)
        by = boost.get("by")
        if isinstance(by, bool) or not isinstance(by, int | float) or not abs(by) <= MAX_BOOST:
            raise mistake(f"{own}.by", f"must be a number from {-MAX_BOOST:,.0f} to {MAX_BOOST:,.0f}", by)
        boosts.append(Boost(reader.filter(f"{own}.filter", boost.get("filter")), float(by)))
    return tuple(boosts)


def _caps(place: str, value: Any) -> tuple[tuple[str, int], ...]:
    if not isinstance(value, dict | Mapping) or len(value) > MAX_CAPS:
        raise mistake(place, f"must be an object with at most {MAX_CAPS} keys", value)
    return tuple((parse_name(place, name), _CAP.check(f"{place}.{name}", x)) for name, x in value.items())


_CAP = whole_number(1, MAX_LIST)
_TESTS = object_of(**dict.fromkeys(_LISTED, array_of(SCALAR)), **dict.fromkeys(_ORDERED, SCALAR))
_FILTER = {
    "type": "object",
    "properties": {ANY: array_of({"type": "object"})},
    "additionalProperties": {"anyOf": [SCALAR, _TESTS]},
}
FILTER = Rule(lambda place, value: _Reader().filter(place, value), _FILTER)
BOOSTS = Rule(_boosts, array_of(object_of("filter", "by", filter=_FILTER, by={"type": "number"})))
CAPS = Rule(_caps, {"type": "object", "additionalProperties": _CAP.schema})
