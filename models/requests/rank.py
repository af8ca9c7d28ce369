"""A rank request. The server, OpenAPI, the client, `jagrank rank` and `Ranker.rank` all follow this file."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from ..errors import RequestError
from ..events import action_name
from ..strings import Strings
from .filters import BOOSTS, CAPS, FILTER, Boost, Filter
from .forms import Form, Rule, mistake
from .history import HISTORY, NO_HISTORY, History
from .rules import BOOLEAN, CONTEXT, FEATURES, ID, IDS, MAX_LIST, SEARCH, TIME, number_between, whole_number

DEFAULT_TOP_K = 10
DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS = 10_000, 600_000
VERSION = whole_number(1, 2**31 - 1)


def _weights(place: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping) or len(value) > MAX_LIST:
        raise mistake(place, "must be an object from action to weight", value)
    for action, weight in value.items():
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not abs(weight) <= 1e30:
            raise mistake(f"{place}[{reprlib.repr(action)}]", "must be a number from -1e30 to 1e30", weight)
    weights = {action_name(action): float(weight) for action, weight in value.items()}
    if len(weights) < len(value):
        raise RequestError(f"{place}: names one action twice")
    if not any(weights.values()):
        raise RequestError(f"{place}: at least one must not be zero")
    return weights


def _candidates(place: str, value: Any) -> Strings:
    return Strings.of(ids) if (ids := IDS.check(place, value)) else NO_HISTORY.items


_CANDIDATES = Rule(_candidates, IDS.schema)
_SECONDS = number_between(0, 1e10)
_WEIGHTS = Rule(_weights, {"type": "object", "additionalProperties": {"type": "number"}})


class Request(NamedTuple):
    history: Annotated[History, HISTORY, "Ids or events, oldest first."] = NO_HISTORY
    candidates: Annotated[Strings | None, _CANDIDATES, "The ids to rank; by default, the catalogue."] = None
    user: Annotated[str | None, ID, "Puts this user's stored events in front of `history`."] = None
    top_k: Annotated[int | None, whole_number(1, MAX_LIST), "By default, all candidates, or else 10."] = None
    exclude: Annotated[Sequence[str], IDS, "Ids to leave out."] = ()
    exclude_seen: Annotated[bool | None, BOOLEAN, "Leaves out the history's items."] = None
    weights: Annotated[dict[str, float] | None, _WEIGHTS, "Ranks by a sum over actions and values."] = None
    timestamp: Annotated[float | None, TIME, "The request's time."] = None
    timeout_ms: Annotated[int | None, whole_number(1, MAX_TIMEOUT_MS), "For a server; by default, 10 s."] = (
        None
    )
    context: Annotated[dict[str, str] | None, CONTEXT, "The values of the version's --context."] = None
    filter: Annotated[Filter, FILTER, "What an item's attributes must be."] = ()
    boosts: Annotated[tuple[Boost, ...], BOOSTS, "Each adds `by` to the scores of those that pass it."] = ()
    max_per: Annotated[
        tuple[tuple[str, int], ...], CAPS, "The most items with one value of an attribute."
    ] = ()
    similar_to: Annotated[str | None, ID, "In place of a history: ranks the items most like this."] = None
    explain: Annotated[bool, BOOLEAN, "Gives each item its `because` and its `signals`."] = False
    model_version: Annotated[int | None, VERSION, "One of the live versions; by default, the user's."] = None
    search: Annotated[str | None, SEARCH, "The query for which `candidates` were found."] = None
    features: Annotated[
        dict[str, list[Any]] | None, FEATURES, "For each, a list as long as `candidates`."
    ] = None
    multiply_by: Annotated[str | None, ID, "A numeric attribute, whose log is added to the score."] = None
    exclude_shown: Annotated[
        float | None, _SECONDS, "Leaves out what the user was shown in so many seconds."
    ] = None
    explore: Annotated[float, number_between(0, 1), "The share of places for items with few shows."] = 0.0
    seed: Annotated[int | None, whole_number(0, 2**63 - 1), "Of `explore`. The same gives the same list."] = (
        None
    )


RANK = Form(Request)
