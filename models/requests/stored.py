"""The requests that change what a server has stored."""

from typing import Annotated, Any, Literal, NamedTuple

from ..errors import RequestError
from ..events import MAX_ID_BYTES
from .forms import Form, Rule
from .rules import ACTION, CONTEXT, ID, IDS, TIME, is_whole, list_of, whole_number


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


_SHORT_ACTION = Rule(_short_action, ACTION.schema)
_PAGE = Rule(_page, IDS.schema | {"minItems": 1})
_VERSION = Rule(_version, {"anyOf": [{"type": "integer"}, {"const": "latest"}]})


class NewEvent(NamedTuple):
    user: Annotated[str, ID, "Who did it."]
    item: Annotated[str, ID, "To what."]
    action: Annotated[str | None, _SHORT_ACTION, "What they did."] = None
    timestamp: Annotated[float | None, TIME, "By default, its arrival."] = None
    id: Annotated[str | None, ID, "A user's repeated id is stored once."] = None
    impression: Annotated[str | None, ID, "The impression on which `action` sets a label."] = None


class AddEvents(NamedTuple):
    events: Annotated[list[NewEvent], list_of(Form(NewEvent)), "All are stored, or none."]


class NewImpression(NamedTuple):
    id: Annotated[str, ID, "A user's repeated id is stored once."]
    user: Annotated[str, ID, "Who saw it."]
    items: Annotated[list[str], _PAGE, "In page order. One that comes twice keeps its first place."]
    context: Annotated[dict[str, str] | None, CONTEXT, "As in the rank request."] = None
    timestamp: Annotated[float | None, TIME, "By default, and at the latest, its arrival."] = None
    model_version: Annotated[int | None, whole_number(1, 2**31 - 1), "By default, the live one."] = None


class AddImpressions(NamedTuple):
    impressions: Annotated[list[NewImpression], list_of(Form(NewImpression)), "All are stored, or none."]


class LoadModel(NamedTuple):
    version: Annotated[int | Literal["latest"], _VERSION, "A number pins that version, and `latest` unpins."]


ADD_EVENTS, ADD_IMPRESSIONS, LOAD_MODEL = Form(AddEvents), Form(AddImpressions), Form(LoadModel)
