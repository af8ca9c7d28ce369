"""A change to an item, as `POST /v1/items` takes it and a store keeps it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..attributes import HIDDEN_COLUMN, MAX_ATTRIBUTES, Scalar, Value
from ..errors import RequestError
from .forms import Form, Rule, mistake
from .rules import BOOLEAN, ID, list_of, parse_id

MAX_RECORD_BYTES = 32_768  # of all that is stored for one item, as JSON
MAX_VALUES = 256  # in one attribute's list
ANY = "any"  # a filter's word for "or"
Record = dict[str, Any]  # some of name, hidden and attributes. An attribute that is None has been removed.

_LISTS, _NUMBERS = (list, tuple, np.ndarray), (int, float)  # a union would be built anew for each value
_as_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def parse_scalar(place: str, value: Any) -> Scalar:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return _text(place, value)
    if not (isinstance(value, _NUMBERS) and abs(value) < 1e300 and not math.isnan(value)):
        raise mistake(place, "must be a string, a number or a boolean", value)
    return value


def parse_name(place: str, name: Any) -> str:
    """Check an attribute's name."""
    if not isinstance(name, str):
        raise mistake(place, "a key must be a string", name)
    return parse_id(f"{place} key", name)


def _text(place: str, value: Any) -> str:
    if not isinstance(value, str):
        raise mistake(place, "must be a string", value)
    if not value.isascii() and value.encode(errors="replace").decode() != value:
        raise mistake(place, "must be valid Unicode", value)
    return value


def _value(place: str, value: Any) -> Value | None:
    if not isinstance(value, _LISTS):
        return None if value is None else parse_scalar(place, value)
    if len(value) > MAX_VALUES:
        raise RequestError(f"{place}: may hold at most {MAX_VALUES} values, not {len(value):,}")
    return [parse_scalar(f"{place}[{index}]", one) for index, one in enumerate(value)]


def _attributes(place: str, value: Any) -> dict[str, Value | None]:
    if not isinstance(value, dict | Mapping) or len(value) > MAX_ATTRIBUTES:
        raise mistake(place, f"must be an object with at most {MAX_ATTRIBUTES} keys", value)
    if ANY in value:
        raise RequestError(f'{place}: "{ANY}" means "or" in a filter, so it cannot name an attribute')
    return {parse_name(place, name): _value(f"{place}.{name}", one) for name, one in value.items()}


SCALAR = {"type": ["string", "number", "boolean"]}
_VALUE = {"anyOf": [SCALAR, {"type": "array", "items": SCALAR, "maxItems": MAX_VALUES}, {"type": "null"}]}
ATTRIBUTES = Rule(_attributes, {"type": "object", "additionalProperties": _VALUE})


class StoredItem(NamedTuple):
    """All that a store keeps of an item, as JSON."""

    record: str | None = None
    learned: str | None = None  # from its events, if it is new to a next-item version


class ItemChange(NamedTuple):
    item: Annotated[str, ID, "Its id."]
    name: Annotated[str | None, Rule(_text, {"type": "string"}), "An empty one removes it."] = None
    attributes: Annotated[dict[str, Value | None] | None, ATTRIBUTES, "Others stay; null removes one."] = None
    hidden: Annotated[bool | None, BOOLEAN, "Keeps it out of every ranking."] = None

    def applied_to(self, stored: StoredItem) -> StoredItem:
        change = {key: value for key, value in self._asdict().items() if key != "item" and value is not None}
        text = _as_json(merged(json.loads(stored.record), change) if stored.record else change)
        if (size := len(text.encode())) > MAX_RECORD_BYTES:
            raise RequestError(
                f"items: {self.item!r} would take {size:,} bytes, and may take {MAX_RECORD_BYTES:,}"
            )
        return stored._replace(record=text)


ITEM = Form(ItemChange)


class ChangeItems(NamedTuple):
    items: Annotated[list[ItemChange], list_of(ITEM), "All are stored, or none."]


CHANGE_ITEMS = Form(ChangeItems)


Edits = Sequence[tuple[str, Callable[[StoredItem], StoredItem]]]  # each an id, and what becomes of it


def edits_of(changes: Iterable[ItemChange]) -> Edits:
    return [(change.item, change.applied_to) for change in changes]


def edited(stored: Mapping[str, StoredItem], edits: Edits) -> dict[str, StoredItem]:
    """The items that the edits change, as they are afterwards."""
    now: dict[str, StoredItem] = {}
    for item, edit in edits:
        now[item] = edit(now.get(item) or stored.get(item) or StoredItem())
    return {item: after for item, after in now.items() if after != stored.get(item, StoredItem())}


def forgotten(_: StoredItem) -> StoredItem:
    return StoredItem()


def record_of(name: str, cells: Mapping[str, Value | None]) -> Record:
    """A row of an item file."""
    attributes = dict(cells)
    if attributes.get(HIDDEN_COLUMN) is not True:
        return {"name": name, "attributes": attributes}
    del attributes[HIDDEN_COLUMN]
    return {"name": name, "attributes": attributes, "hidden": True}


def merged(older: Record, newer: Record) -> Record:
    return older | newer | {"attributes": older.get("attributes", {}) | newer.get("attributes", {})}


def require_few_attributes(present: Iterable[str], changes: Iterable[ItemChange]) -> None:
    added = {name for change in changes for name, x in (change.attributes or {}).items() if x is not None}
    if added - (present := set(present)) and (count := len(added | present)) > MAX_ATTRIBUTES:
        raise RequestError(
            f"items: the catalogue would have {count:,} attributes, and may have {MAX_ATTRIBUTES}"
        )
