"""The OpenAPI description. It only documents: bodies are checked by hand, which is several times faster."""

from typing import Any

from ...models.events import MAX_ID_BYTES
from ...models.request import MAX_LIST, MAX_TIMEOUT_MS

Schema = dict[str, Any]
DEFAULT_FOUND, MAX_FOUND = 20, 100


def object_of(*required: str, **properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items, "maxItems": MAX_LIST}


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
_ID = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_BYTES}
_ACTION = {"type": ["string", "number"]}
_TIME = {"type": ["number", "string"], "description": "Unix seconds, Unix milliseconds or ISO 8601"}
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
)
RANK = described(
    object_of(
        model_version=INTEGER,
        items=list_of(_RANKED),
        history=object_of(used=INTEGER, unknown=INTEGER, truncated=INTEGER),
    ),
    object_of(
        history=list_of({"anyOf": [_ID, object_of("item", item=_ID, action=_ACTION, timestamp=_TIME)]}),
        user=_ID,
        candidates=list_of(_ID),
        top_k=INTEGER | {"minimum": 1, "maximum": MAX_LIST},
        exclude=list_of(_ID),
        exclude_seen=_BOOLEAN,
        weights={"type": "object", "additionalProperties": NUMBER | {"minimum": 0}},
        timestamp=_TIME,
        timeout_ms=INTEGER | {"minimum": 1, "maximum": MAX_TIMEOUT_MS, "default": 10_000},
    ),
    {"history": ["1", {"item": "260", "timestamp": 964982703}], "top_k": 5},
)
EVENTS = described(
    object_of(stored=INTEGER, repeated=INTEGER),
    object_of(
        "events",
        events=list_of(
            object_of("user", "item", user=_ID, item=_ID, action=_ACTION, timestamp=_TIME, id=_ID)
        ),
    ),
    {"events": [{"user": "ada", "item": "260", "id": "click-1"}]},
)
HISTORY = described(
    object_of(events=list_of(object_of("item", item=TEXT, action=TEXT, timestamp=NUMBER, id=TEXT)))
)
ITEMS = taking(
    [
        parameter("query", "q", TEXT | {"maxLength": MAX_ID_BYTES}, "tent"),
        parameter("query", "limit", INTEGER | {"minimum": 1, "maximum": MAX_FOUND}, DEFAULT_FOUND),
    ],
    described(object_of(items=list_of(object_of("item", item=TEXT, name=TEXT)), partial=_BOOLEAN)),
)
_VERSIONS = object_of(versions=list_of(INTEGER), model_version=INTEGER, pinned={"type": ["integer", "null"]})
MODELS = described(_VERSIONS)
LOAD = described(
    _VERSIONS, object_of("version", version={"anyOf": [INTEGER, {"const": "latest"}]}), {"version": "latest"}
)

_TENSOR = {"name": TEXT, "datatype": TEXT, "shape": list_of(INTEGER)}
_TENSORS, _PARAMETERS = list_of(object_of(**_TENSOR)), {"type": "object"}
_INPUT = object_of(
    *_TENSOR,
    name={"enum": ["history", "candidates"]},
    datatype={"enum": ["BYTES", "INT64"]},
    shape=list_of(INTEGER | {"minimum": 0, "maximum": MAX_LIST}) | {"minItems": 1, "maxItems": 1},
    data=list_of(_ID),
    parameters=_PARAMETERS,
)
SERVER_METADATA = described(object_of(name=TEXT, version=TEXT, extensions=list_of(TEXT)))
MODEL_METADATA = described(
    object_of(name=TEXT, versions=list_of(TEXT), platform=TEXT, inputs=_TENSORS, outputs=_TENSORS)
)
MODEL_READY = described(object_of(name=TEXT, ready=_BOOLEAN))
INFER = described(
    object_of(
        model_name=TEXT,
        model_version=TEXT,
        id=TEXT,
        outputs=list_of(object_of(**_TENSOR, data=list_of(NUMBER))),
    ),
    object_of(
        "inputs",
        inputs=list_of(_INPUT),
        outputs=list_of(object_of("name", name={"const": "scores"}, parameters=_PARAMETERS)),
        parameters=_PARAMETERS,
        id=TEXT,
    ),
    {
        "inputs": [
            {"name": "history", "datatype": "BYTES", "shape": [2], "data": ["1", "260"]},
            {"name": "candidates", "datatype": "BYTES", "shape": [2], "data": ["1196", "2571"]},
        ]
    },
)
