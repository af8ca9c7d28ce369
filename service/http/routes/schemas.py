"""The OpenAPI description of each route. That of a body comes from its declaration in `models.requests`."""

from typing import Any

from ....models.events import MAX_ID_BYTES
from ....models.requests.forms import Schema, object_of
from ....models.requests.items import CHANGE_ITEMS as CHANGE_ITEMS_FORM
from ....models.requests.rank import RANK as RANK_FORM
from ....models.requests.rules import ID, MAX_LIST, array_of
from ....models.requests.stored import ADD_EVENTS, ADD_IMPRESSIONS, LOAD_MODEL

DEFAULT_FOUND, MAX_FOUND = 20, 100


def _json(schema: Schema, **more: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}


def described(reply: Schema, body: Schema | None = None, example: Any = None) -> dict[str, Any]:
    """Arguments for a route's decorator."""
    request = {"requestBody": {"required": True, **_json(body, example=example)}} if body else {}
    return {"response_model": None, "responses": {200: _json(reply), **ERRORS}, "openapi_extra": request}


def parameter(place: str, name: str, schema: Schema, example: Any) -> Schema:
    return {"in": place, "name": name, "required": place == "path", "schema": schema, "example": example}


def taking(parameters: list[Schema], route: dict[str, Any]) -> dict[str, Any]:
    return route | {"openapi_extra": route["openapi_extra"] | {"parameters": parameters}}


TEXT, NUMBER, INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
_BOOLEAN = {"type": "boolean"}
_ERROR = _json(object_of("error", error=TEXT))
ERRORS: dict[int | str, Schema] = {
    "4XX": {"description": "The request is refused", **_ERROR},
    "5XX": {"description": "The service is not ready, or took too long", **_ERROR},
}

_RANKED = object_of(
    "item",
    "score",
    item=TEXT,
    score={"type": ["number", "null"]},
    name=TEXT,
    actions={"type": "object", "additionalProperties": NUMBER},
    because=array_of(TEXT),
)
RANK = described(
    object_of(
        model_version=INTEGER,
        items=array_of(_RANKED),
        history=object_of(used=INTEGER, unknown=INTEGER, truncated=INTEGER),
    ),
    RANK_FORM.schema,
    {"history": ["1", {"item": "260", "timestamp": 964982703}], "top_k": 5},
)
_STORED = object_of(stored=INTEGER, repeated=INTEGER)
EVENTS = described(
    _STORED,
    ADD_EVENTS.schema,
    {"events": [{"user": "ada", "item": "260", "id": "click-1", "impression": "page-1"}]},
)
IMPRESSIONS = described(
    _STORED, ADD_IMPRESSIONS.schema, {"impressions": [{"id": "page-1", "user": "ada", "items": ["1", "260"]}]}
)
_EVENT = object_of("item", item=TEXT, action=TEXT, timestamp=NUMBER, id=TEXT, impression=TEXT)
HISTORY = described(object_of(events=array_of(_EVENT)))
ITEMS = taking(
    [
        parameter("query", "q", TEXT | {"maxLength": MAX_ID_BYTES}, "tent"),
        parameter("query", "limit", INTEGER | {"minimum": 1, "maximum": MAX_FOUND}, DEFAULT_FOUND),
    ],
    described(object_of(items=array_of(object_of("item", item=TEXT, name=TEXT)), partial=_BOOLEAN)),
)
CHANGE_ITEMS = described(
    object_of(stored=INTEGER),
    CHANGE_ITEMS_FORM.schema,
    {"items": [{"item": "sku-9", "name": "Trail tent", "attributes": {"brand": "acme", "price": 99.5}}]},
)
ITEM = described(object_of(item=TEXT, name=TEXT, attributes={"type": "object"}, hidden=_BOOLEAN))
FORGET_ITEM = described(object_of(forgotten=_BOOLEAN))
_VERSIONS = object_of(versions=array_of(INTEGER), model_version=INTEGER, pinned={"type": ["integer", "null"]})
MODELS = described(_VERSIONS)
LOAD = described(_VERSIONS, LOAD_MODEL.schema, {"version": "latest"})

_TENSOR = {"name": TEXT, "datatype": TEXT, "shape": array_of(INTEGER)}
_TENSORS, _PARAMETERS = array_of(object_of(**_TENSOR)), {"type": "object"}
_INPUT = object_of(
    *_TENSOR,
    name={"enum": ["history", "candidates"]},
    datatype={"enum": ["BYTES", "INT64"]},
    shape=array_of(INTEGER | {"minimum": 0, "maximum": MAX_LIST}) | {"minItems": 1, "maxItems": 1},
    data=array_of(ID.schema),
    parameters=_PARAMETERS,
)
SERVER_METADATA = described(object_of(name=TEXT, version=TEXT, extensions=array_of(TEXT)))
MODEL_METADATA = described(
    object_of(name=TEXT, versions=array_of(TEXT), platform=TEXT, inputs=_TENSORS, outputs=_TENSORS)
)
MODEL_READY = described(object_of(name=TEXT, ready=_BOOLEAN))
INFER = described(
    object_of(
        model_name=TEXT,
        model_version=TEXT,
        id=TEXT,
        outputs=array_of(object_of(**_TENSOR, data=array_of(NUMBER))),
    ),
    object_of(
        "inputs",
        inputs=array_of(_INPUT),
        outputs=array_of(object_of("name", name={"const": "scores"}, parameters=_PARAMETERS)),
        parameters=_PARAMETERS,
        id=TEXT,
        model_name={"const": "ranker"},
    ),
    {
        "inputs": [
            {"name": "history", "datatype": "BYTES", "shape": [2], "data": ["1", "260"]},
            {"name": "candidates", "datatype": "BYTES", "shape": [2], "data": ["1196", "2571"]},
        ]
    },
)
