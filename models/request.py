"""Checking a rank request. HTTP, the command line and Python all come through here."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .errors import RequestError
from .events import MAX_ID_BYTES, MILLISECONDS_FROM, action_name
from .vocabulary import Strings

MAX_LIST = 10_000
MAX_TIMEOUT_MS = 600_000
FIELDS = (
    "history",
    "candidates",
    "top_k",
    "exclude",
    "exclude_seen",
    "weights",
    "timestamp",
    "timeout_ms",
    "user",
)
_EVENT_FIELDS = ("item", "action", "timestamp")
_LATEST_TIME = 1000 * MILLISECONDS_FROM
_NUMBERS = (int, float, np.integer, np.floating)
_ABSENT = type(None)
# The usual type comes first: a check against an abstract one is slow.
_OBJECTS, _INTEGERS, _LISTS = (dict, Mapping), (int, Integral), (list, tuple, range, np.ndarray)
_NOTHING, _NO_TIMES = Strings.of([]), np.empty(0)


class Request(NamedTuple):
    items: Strings  # the history, as sent
    actions: Strings  # empty where not given
    times: np.ndarray  # Unix seconds, or NaN
    candidates: Strings | None
    exclude: list[str]
    exclude_seen: bool | None
    top_k: int | None
    weights: dict[str, float] | None
    timestamp: float | None
    timeout_ms: int
    user: str | None

    def after(self, stored: Sequence[tuple[Any, ...]]) -> Request:
        """This request with a user's stored (item, action, time, ...) events in front of its own."""
        items, actions, times, *_ = map(list, zip(*stored, strict=True)) if stored else ([], [], [])
        times = np.concatenate([np.array(times, np.float64), self.times])
        actions = Strings.of([action or "" for action in actions] + self.actions.tolist())
        return self._replace(
            items=Strings.of(items + self.items.tolist()), actions=actions, times=times, user=None
        )


def parse_request(body: Any) -> Request:
    """Raises RequestError at the first mistake. A null field counts as absent."""
    require_object("body", body, FIELDS)
    items, actions, times = _history(parse_list("history", body.get("history")))
    exclude_seen = body.get("exclude_seen")
    if exclude_seen is not None and not isinstance(exclude_seen, bool):
        raise _mistake("exclude_seen", "must be true or false", exclude_seen)
    candidates, timestamp = body.get("candidates"), body.get("timestamp")
    listed = _ids(parse_list("candidates", candidates), "candidates[{}]".format)
    return Request(
        items,
        actions,
        times,
        candidates=None if candidates is None else Strings.of(listed) if listed else _NOTHING,
        exclude=_ids(parse_list("exclude", body.get("exclude")), "exclude[{}]".format),
        exclude_seen=exclude_seen,
        top_k=_count("top_k", body.get("top_k"), MAX_LIST),
        weights=_weights(body.get("weights")),
        timestamp=None if timestamp is None else parse_time("timestamp", timestamp),
        timeout_ms=_count("timeout_ms", body.get("timeout_ms"), MAX_TIMEOUT_MS) or 10_000,
        user=None if body.get("user") is None else parse_id("user", body["user"]),
    )


def require_object(place: str, value: Any, fields: Sequence[str]) -> None:
    if not isinstance(value, _OBJECTS):
        raise _mistake(place, "must be a JSON object", value)
    for field in value:
        if field not in fields:
            raise RequestError(
                f"{place}: unknown field {reprlib.repr(field)}; the fields are {', '.join(fields)}"
            )


def _mistake(field: str, rule: str, value: object) -> RequestError:
    return RequestError(f"{field}: {rule}, not {reprlib.repr(value)}")


def _is_integer(value: object) -> bool:
    return isinstance(value, _INTEGERS) and not isinstance(value, bool)


def _count(field: str, value: Any, most: int) -> int | None:
    if value is not None and not (_is_integer(value) and 1 <= value <= most):
        raise _mistake(field, f"must be a whole number from 1 to {most:,}", value)
    return None if value is None else int(value)


def _weights(value: Any) -> dict[str, float] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or len(value) > MAX_LIST:
        raise _mistake("weights", "must be an object from action to weight", value)
    for action, weight in value.items():
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight <= 1e30:
            raise _mistake(f"weights[{reprlib.repr(action)}]", "must be a number from 0 to 1e30", weight)
    weights = {action_name(action): float(weight) for action, weight in value.items()}
    if len(weights) < len(value):
        raise RequestError("weights: names one action twice")
    if not any(weights.values()):
        raise RequestError("weights: at least one must be above zero")
    return weights


def parse_list(field: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, _LISTS):
        raise _mistake(field, "must be a list", value)
    if len(value) > MAX_LIST:
        raise RequestError(f"{field}: may hold at most {MAX_LIST:,} entries, not {len(value):,}")
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


# Each list is first checked as a whole, at C speed. Only an unusual one is walked entry by entry.


def _ids(values: list[Any], field: Callable[[int], str]) -> list[str]:
    if not values:
        return []
    kinds = set(map(type, values))
    texts = list(map(str, values)) if kinds == {int} else values
    plain = kinds in ({str}, {int}) and all(texts) and "".join(texts).isascii()
    if plain and max(map(len, texts)) <= MAX_ID_BYTES:
        return texts
    return [parse_id(field(index), value) for index, value in enumerate(values)]


def parse_id(field: str, value: Any) -> str:
    if not (isinstance(value, str) or _is_integer(value)):
        raise _mistake(field, "an id must be a string or an integer", value)
    try:
        size = len(str(value).encode())
    except UnicodeEncodeError:
        raise _mistake(field, "an id must be valid Unicode", value) from None
    if not 1 <= size <= MAX_ID_BYTES:
        raise RequestError(f"{field}: an id must have 1 to {MAX_ID_BYTES} bytes, not {size:,}")
    return str(value)


def _history(entries: list[Any]) -> tuple[Strings, Strings, np.ndarray]:
    if not entries:
        return _NOTHING, _NOTHING, _NO_TIMES
    kinds = set(map(type, entries))
    if kinds <= {str, int}:
        items = Strings.of(_ids(entries, "history[{}]".format))
        return items, Strings.of([""] * len(entries)), np.full(len(entries), np.nan)
    events = entries if kinds == {dict} else [e if isinstance(e, Mapping) else {"item": e} for e in entries]
    if set().union(*events).difference(_EVENT_FIELDS):
        for index, event in enumerate(events):
            require_object(f"history[{index}]", event, _EVENT_FIELDS)
    items = _ids(
        [event.get("item") for event in events],
        lambda index: f"history[{index}]" + (".item" if isinstance(entries[index], Mapping) else ""),
    )
    actions = [event.get("action") for event in events]
    if not set(map(type, actions)) <= {str, int, float, _ABSENT}:
        for index, action in enumerate(actions):
            parse_action(f"history[{index}].action", action)
    spelled = {action: str(action).encode(errors="replace").decode() for action in set(actions)} | {None: ""}
    times = _times([event.get("timestamp") for event in events])
    return Strings.of(items), Strings.of(map(spelled.__getitem__, actions)), times


def parse_action(field: str, value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | Real | _ABSENT):
        raise _mistake(field, "must be a string or a number", value)
    return None if value is None else action_name(value) or None


def _times(values: list[Any]) -> np.ndarray:
    if set(map(type, values)) == {int} and min(values) >= 0 and max(values) < MILLISECONDS_FROM:
        return np.array(values, np.float64)
    return np.array(
        [
            np.nan if v is None else parse_time(f"history[{index}].timestamp", v)
            for index, v in enumerate(values)
        ]
    )


def parse_time(field: str, value: Any) -> float:
    """Unix seconds, from seconds, milliseconds or ISO 8601. A time with no zone is UTC."""
    value = value.isoformat() if isinstance(value, datetime) else value
    number: Any = value
    if isinstance(value, str):
        try:
            # fromisoformat reads some long runs of digits as dates; only eight of them are one.
            if len(value) != 8 and value.replace(".", "", 1).isdecimal():
                number = float(value)
            else:
                moment = datetime.fromisoformat(value)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            number = None
    if isinstance(number, bool) or not isinstance(number, _NUMBERS) or not abs(number) < _LATEST_TIME:
        raise _mistake(field, "must be Unix seconds, Unix milliseconds or ISO 8601", value)
    return float(number) / (1000 if abs(number) >= MILLISECONDS_FROM else 1)
