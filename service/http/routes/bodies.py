"""The bodies of the requests that change what a server has stored."""

import re
import reprlib
import uuid
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ....models.errors import RequestError
from ....models.events import MAX_AMOUNT, MAX_ID_BYTES
from ....models.feed import NO_USER
from ....models.requests.forms import Rule, mistake, require_object
from ....models.requests.items import ATTRIBUTES
from ....models.requests.rank import VERSION
from ....models.requests.rules import (
    ACTION,
    CONTEXT,
    FEATURES,
    ID,
    IDS,
    MAX_LIST,
    SEARCH,
    TIME,
    is_whole,
    number_between,
    require_lengths,
)
from ....models.stores.store import Event, Impression

MAX_LIVE_VERSIONS = 8
_VERSION_KEY = "[1-9][0-9]{0,8}"


def _short_action(place: str, value: Any) -> str | None:
    if (action := ACTION.check(place, value)) and len(action.encode()) > MAX_ID_BYTES:
        raise RequestError(f"{place}: may have at most {MAX_ID_BYTES} bytes")
    return action


def _page(place: str, value: Any) -> list[str]:
    if not (items := IDS.check(place, value)):
        raise RequestError(f"{place}: must hold at least one id")
    return items


def _version(place: str, value: Any) -> int | Literal["latest"]:
    if value != "latest" and not is_whole(value):
        raise RequestError(f'{place}: must be a whole number or "latest"')
    return value if value == "latest" else int(value)


def _shares(place: str, value: Any) -> dict[int, float]:
    if not (isinstance(value, dict) and 1 <= len(value) <= MAX_LIVE_VERSIONS):
        raise mistake(
            place, f"must be an object from 1 to {MAX_LIVE_VERSIONS} versions to their shares", value
        )
    for version, share in value.items():
        if not re.fullmatch(_VERSION_KEY, version):
            raise mistake(place, "a key must be a version's number", version)
        if type(share) not in (int, float) or not 0 <= share <= 1:
            raise mistake(f"{place}.{version}", "must be a number from 0 to 1", share)
    if abs((total := sum(value.values())) - 1) > 0.002:  # thirds need not be spelled out
        raise RequestError(f"{place}: must add up to 1, not {total:g}")
    return {int(version): float(share) for version, share in value.items()}


_SHARE = {"type": "number", "minimum": 0, "maximum": 1}
_SHARES = Rule(
    _shares,
    {"type": "object", "propertyNames": {"pattern": f"^{_VERSION_KEY}$"}, "additionalProperties": _SHARE},
)
_SHORT_ACTION = Rule(_short_action, ACTION.schema)
_PAGE = Rule(_page, IDS.schema | {"minItems": 1})
_VERSION_OR_LATEST = Rule(_version, {"anyOf": [{"type": "integer"}, {"const": "latest"}]})
_ALL_OR_NONE = Field(description="All are stored, or none.", max_length=MAX_LIST, fail_fast=True)


@cache
def _names_of(model: type[BaseModel]) -> dict[str, None]:
    return dict.fromkeys(field.alias or name for name, field in model.model_fields.items())


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null field counts as absent, and a misspelled one is answered with the right ones."""
        require_object("", given, _names_of(cls))
        return {name: value for name, value in given.items() if value is not None}


class NewEvent(Body):
    user: Annotated[str, ID] = NO_USER
    """Who did it. It may be left out beside an `impression` that has none."""
    item: Annotated[str, ID]
    """To what."""
    action: Annotated[str | None, _SHORT_ACTION] = None
    """What they did."""
    timestamp: Annotated[float | None, TIME] = None
    """By default, and at the latest, its arrival."""
    id: Annotated[str | None, ID] = None
    """A user's repeated id is stored once."""
    impression: Annotated[str | None, ID] = None
    """The impression on which `action` sets a label."""
    value: Annotated[float | None, number_between(0, MAX_AMOUNT)] = None
    """The amount of the value that `action` names. Those of one shown item add up."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.user == NO_USER and self.impression is None:
            raise RequestError(".user: is required")
        return self

    def as_stored(self, action: str | None, now: float) -> tuple[str, Event]:
        """Two equal amounts are two, unless they share an id."""
        id = self.id or (uuid.uuid4().hex if self.value is not None and self.impression else None)
        moment = now if self.timestamp is None else min(self.timestamp, now)
        return self.user, Event(self.item, action, moment, id, self.impression, self.value)


class AddEvents(Body):
    events: Annotated[list[NewEvent], _ALL_OR_NONE]


class NewImpression(Body):
    id: Annotated[str, ID]
    """A user's repeated id is stored once."""
    user: Annotated[str, ID] = NO_USER
    """Who saw it, if that is known."""
    items: Annotated[list[str], _PAGE]
    """In page order. One that comes twice keeps its first place."""
    context: Annotated[dict[str, str] | None, CONTEXT] = None
    """As in the rank request."""
    timestamp: Annotated[float | None, TIME] = None
    """By default, and at the latest, its arrival."""
    model_version: Annotated[int | None, VERSION] = None
    """By default, the one that serves the user."""
    search: Annotated[str | None, SEARCH] = None
    """As in the rank request."""
    features: Annotated[dict[str, list[Any]] | None, FEATURES] = None
    """For each, a list as long as `items`."""

    @model_validator(mode="after")
    def _without_repeats(self) -> Self:
        require_lengths(".features", self.features or {}, len(self.items), "items")
        if len(set(self.items)) < len(self.items):
            firsts = sorted({item: at for at, item in reversed(list(enumerate(self.items)))}.values())
            self.items = [self.items[at] for at in firsts]
            self.features = self.features and {
                name: [own[at] for at in firsts] for name, own in self.features.items()
            }
        return self

    def as_stored(self, version: int | None, now: float) -> Impression:
        moment = now if self.timestamp is None else min(self.timestamp, now)
        return Impression(
            self.id, self.user, self.items, self.context or {}, moment, version, self.search, self.features
        )


class AddImpressions(Body):
    impressions: Annotated[list[NewImpression], _ALL_OR_NONE]


class UserChange(Body):
    user: Annotated[str, ID]
    attributes: Annotated[dict[str, Any], ATTRIBUTES]
    """As in the user file. Others stay, and null removes one."""


class ChangeUsers(Body):
    users: Annotated[list[UserChange], _ALL_OR_NONE]


class MergeUsers(Body):
    source: Annotated[str, ID, Field(alias="from")]
    """Such as a visitor who has just logged in."""
    target: Annotated[str, ID, Field(alias="into")]

    @model_validator(mode="after")
    def _two_users(self) -> Self:
        if self.source == self.target:
            raise RequestError(": `from` and `into` must differ")
        return self


class LoadModel(Body):
    version: Annotated[int | Literal["latest"], _VERSION_OR_LATEST]
    """A number pins, and `latest` unpins."""


class SplitTraffic(Body):
    shares: Annotated[dict[int, float], _SHARES]
    """Each version's share of the users. They add up to 1."""


def worded(mistake: Mapping[str, Any]) -> str:
    """One of FastAPI's errors, as in `events[2].user: is required`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in mistake["loc"][1:])
    place, given = "".join(steps).removeprefix(".") or "body", mistake.get("input")
    if mistake["type"] == "missing":
        return f"{place}: is required" if place != "body" else "body: must be a JSON object"
    if cause := mistake.get("ctx", {}).get("error"):  # ours start with what follows the place
        return f"{place}{cause}".removeprefix("body.")
    if mistake["type"] == "too_long":
        return f"{place}: may hold at most {mistake['ctx']['max_length']:,} entries, not {len(given or ()):,}"
    return f"{place}: {mistake['msg'].replace('Input should', 'must')}, not {reprlib.repr(given)}"
