"""The bodies of the requests that change what a server has stored."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ....models.errors import RequestError
from ....models.events import MAX_ID_BYTES
from ....models.requests.forms import Rule, mistake, require_object
from ....models.requests.rank import VERSION
from ....models.requests.rules import ACTION, CONTEXT, ID, IDS, MAX_LIST, TIME, is_whole

MAX_LIVE_VERSIONS = 8
_VERSION_KEY = "[1-9][0-9]{0,8}"


def _short_action(place: str, value: Any) -> str | None:
    if (action := ACTION.check(place, value)) and len(action.encode()) > MAX_ID_BYTES:
        raise RequestError(f"{place}: may have at most {MAX_ID_BYTES} bytes")
    return action


def _page(place: str, value: Any) -> list[str]:
    if not (items := IDS.check(place, value)):
        raise RequestError(f"{place}: must hold at least one id")
    return list(dict.fromkeys(items))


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


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null field counts as absent, and a misspelled one is answered with the right ones."""
        require_object("", given, cls.__pydantic_fields__)
        return {name: value for name, value in given.items() if value is not None}


class NewEvent(Body):
    user: Annotated[str, ID]
    """Who did it."""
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


class AddEvents(Body):
    events: Annotated[list[NewEvent], _ALL_OR_NONE]


class NewImpression(Body):
    id: Annotated[str, ID]
    """A user's repeated id is stored once."""
    user: Annotated[str, ID]
    """Who saw it."""
    items: Annotated[list[str], _PAGE]
    """In page order. One that comes twice keeps its first place."""
    context: Annotated[dict[str, str] | None, CONTEXT] = None
    """As in the rank request."""
    timestamp: Annotated[float | None, TIME] = None
    """By default, and at the latest, its arrival."""
    model_version: Annotated[int | None, VERSION] = None
    """By default, the one that serves the user."""


class AddImpressions(Body):
    impressions: Annotated[list[NewImpression], _ALL_OR_NONE]


class LoadModel(Body):
    version: Annotated[int | Literal["latest"], _VERSION_OR_LATEST]
    """A number pins, and `latest` unpins."""


class SplitTraffic(Body):
    shares: Annotated[dict[int, float], _SHARES]
    """Each version's share of the users. They add up to 1."""
