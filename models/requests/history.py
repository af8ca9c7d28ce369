"""The `history` of a rank request: up to thousands of events, so it is checked a column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ..events import MILLISECONDS_FROM
from ..strings import Strings
from .forms import Rule, object_of, require_object
from .rules import ACTION, ID, TIME, array_of, parse_ids, parse_list

_FIELDS = {"item": ID.schema, "action": ACTION.schema, "timestamp": TIME.schema}


class History(NamedTuple):
    items: Strings
    actions: Strings  # empty where not given
    times: np.ndarray  # Unix seconds, or NaN

    @staticmethod
    def of(events: Sequence[tuple[Any, ...]]) -> History:
        """The history of stored (item, action, time, ...) events."""
        items, actions, times, *_ = zip(*events, strict=True) if events else ((), (), ())
        return History(Strings.of(items), Strings.of([x or "" for x in actions]), np.array(times, np.float64))

    def then(self, later: History) -> History:
        if not len(later.items):
            return self
        if not len(self.items):
            return later
        return History(
            self.items + later.items, self.actions + later.actions, np.append(self.times, later.times)
        )


NO_HISTORY = History(Strings.of([]), Strings.of([]), np.empty(0))


def _history(place: str, value: Any) -> History:
    if not (entries := parse_list(place, value)):
        return NO_HISTORY
    kinds = set(map(type, entries))
    if kinds <= {str, int}:
        items = Strings.of(parse_ids(entries, f"{place}[{{}}]".format))
        return History(items, Strings.of([""] * len(entries)), np.full(len(entries), np.nan))
    events = entries if kinds == {dict} else [e if isinstance(e, Mapping) else {"item": e} for e in entries]
    if set().union(*events).difference(_FIELDS):
        for index, event in enumerate(events):
            require_object(f"{place}[{index}]", event, _FIELDS)
    items, actions, times = ([event.get(field) for event in events] for field in _FIELDS)
    items = parse_ids(items, lambda at: f"{place}[{at}]" + ".item" * isinstance(entries[at], Mapping))
    return History(Strings.of(items), _actions(place, actions), _times(place, times))


def _actions(place: str, actions: list[Any]) -> Strings:
    if not set(map(type, actions)) <= {str, int, float, NoneType}:
        for index, action in enumerate(actions):
            ACTION.check(f"{place}[{index}].action", action)
    spelled = {action: str(action).encode(errors="replace").decode() for action in set(actions)} | {None: ""}
    return Strings.of(map(spelled.__getitem__, actions))


def _times(place: str, times: list[Any]) -> np.ndarray:
    if not (set(map(type, times)) == {int} and min(times) >= 0 and max(times) < MILLISECONDS_FROM):
        times = [t if t is None else TIME.check(f"{place}[{at}].timestamp", t) for at, t in enumerate(times)]
    return np.array(times, np.float64)


HISTORY = Rule(_history, array_of({"anyOf": [ID.schema, object_of("item", **_FIELDS)]}))
