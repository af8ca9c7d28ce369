"""The Open Inference Protocol's wire format: JSON, and then the bytes of any binary tensors, in order."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from ...models.errors import RequestError
from ...models.requests.forms import mistake, object_of, require_object
from ...models.requests.rank import MAX_TIMEOUT_MS
from ...models.requests.rules import FEATURES, MAX_LIST, array_of, parse_list, whole_number
from .bodies import MAX_BODY_BYTES, parse_json

MODEL, INPUTS, OUTPUT = "ranker", ("history", "candidates"), "scores"
_JSON_LENGTH = "Inference-Header-Content-Length"
SEARCH_INPUT = "search"
_NUMBERS = {"INT64": "<i8", "INT32": "<i4", "FP64": "<f8", "FP32": "<f4", "BOOL": "?"}  # as binary data
_ELEMENTS = {"BYTES": {str}, "INT64": {int}}  # of ids, as JSON
_OF_FEATURES = {
    "BYTES": {str},
    "BOOL": {bool},
    "INT64": {int},
    "INT32": {int},
    "FP64": {int, float},
    "FP32": {int, float},
}

_PARAMETERS = {"type": "object"}
_INPUT = object_of(
    "name",
    "datatype",
    "shape",
    name={"type": "string", "description": "history, candidates, search, or one of the version's features"},
    datatype={"enum": list(_OF_FEATURES)},
    shape={"type": "array", "items": whole_number(0, MAX_LIST).schema, "minItems": 1, "maxItems": 1},
    data=FEATURES.schema["additionalProperties"],
    parameters=_PARAMETERS,
)
REQUEST_SCHEMA = object_of(
    "inputs",
    inputs=array_of(_INPUT),
    outputs=array_of(object_of("name", name={"const": OUTPUT}, parameters=_PARAMETERS)),
    parameters=_PARAMETERS,
    id={"type": "string"},
    model_name={"const": MODEL},
)


class Inference(NamedTuple):
    fields: dict[str, Any]  # as in the body of /v1/rank
    id: str | None
    binary_output: bool


def decode(body: bytes, headers: Mapping[str, str], names: Sequence[str] = INPUTS) -> Inference:
    """`names` are those of the version's inputs."""
    length = headers.get(_JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
        raise mistake(_JSON_LENGTH, f"must be a number from 0 to the body's {len(body):,} bytes", length)
    message, binary = parse_json(body[: int(length)]), BytesIO(body[int(length) :])
    require_object("body", message, ("inputs", "outputs", "parameters", "id", "model_name"))
    if (model := message.get("model_name")) not in (None, MODEL):  # KServe's client repeats the path's
        raise mistake("model_name", f"must be {MODEL}", model)
    if not isinstance(identifier := message.get("id"), str | None):
        raise mistake("id", "must be a string", identifier)
    fields = _inputs(parse_list("inputs", message.get("inputs")), binary, names)
    return Inference(fields | _timeout(message), identifier, _wants_binary(message))


def encode(inference: Inference, version: int, scores: np.ndarray) -> tuple[bytes, dict[str, str]]:
    """The reply's body and headers. scores: [candidates], little-endian float32."""
    output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": scores.shape}
    message = {"model_name": MODEL, "model_version": str(version), "outputs": [output]}
    if inference.id is not None:
        message["id"] = inference.id
    if not inference.binary_output:
        output["data"] = scores.tolist()
        return to_json(message), {"Content-Type": "application/json"}
    output["parameters"] = {"binary_data_size": scores.nbytes}
    text = to_json(message)
    return text + scores.tobytes(), {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(text))}


def _inputs(tensors: list[Any], binary: BytesIO, names: Sequence[str]) -> dict[str, Any]:
    inputs = {}
    for index, tensor in enumerate(tensors):
        require_object(f"inputs[{index}]", tensor, ("name", "datatype", "shape", "data", "parameters"))
        if (name := tensor.get("name")) not in names:
            raise mistake(f"inputs[{index}].name", f"must be {' or '.join(names)}", name)
        if name in inputs:
            raise RequestError(f"inputs[{index}].name: {name} is given twice")
        inputs[name] = _elements(name, tensor, binary)
    if "candidates" not in inputs:
        raise RequestError("inputs: candidates is required")
    if binary.read(1):
        raise RequestError("body: it has more bytes than the inputs' binary_data_size add up to")
    fields = {name: inputs.pop(name) for name in INPUTS if name in inputs}
    if SEARCH_INPUT in inputs:
        if len(texts := inputs.pop(SEARCH_INPUT)) != 1:
            raise mistake("search.shape", "must be [1]", [len(texts)])
        fields["search"] = texts[0]
    return fields | {"features": inputs or None}


def _elements(name: str, tensor: dict[str, Any], binary: BytesIO) -> list[Any]:
    datatype, shape = tensor.get("datatype"), tensor.get("shape")
    kinds, blank = (_ELEMENTS, set()) if name in INPUTS else (_OF_FEATURES, {NoneType})
    if not isinstance(datatype, str) or datatype not in kinds:
        raise mistake(f"{name}.datatype", f"must be {' or '.join(kinds)}", datatype)
    if not (isinstance(shape, list) and list(map(type, shape)) == [int] and 0 <= shape[0] <= MAX_LIST):
        raise mistake(f"{name}.shape", f"must be one dimension of at most {MAX_LIST:,}", shape)

    size = _parameter(f"{name}.", tensor, "binary_data_size", int)
    if size is None:
        elements = parse_list(f"{name}.data", tensor.get("data"))
        if set(map(type, elements)) - kinds[datatype] - blank:
            raise mistake(f"{name}.data", f"must be a flat list of {datatype} elements", elements)
    elif tensor.get("data") is not None:
        raise RequestError(f"{name}: has both data and binary_data_size")
    elif not 0 <= size <= MAX_BODY_BYTES or len(raw := binary.read(size)) < size:
        raise mistake(f"{name}.parameters.binary_data_size", "must fit the bytes after the JSON", size)
    else:
        elements = (
            _unpack_strings(raw, shape[0])
            if datatype == "BYTES"
            else _unpack_numbers(raw, shape[0], _NUMBERS[datatype])
        )
    if elements is None or len(elements) != shape[0]:
        raise RequestError(f"{name}: its data is not the {shape[0]:,} {datatype} elements of its shape")
    return elements


def _unpack_numbers(raw: bytes, count: int, dtype: str) -> list[Any] | None:
    return np.frombuffer(raw, dtype).tolist() if len(raw) == np.dtype(dtype).itemsize * count else None


def _unpack_strings(raw: bytes, count: int) -> list[str] | None:
    """Each follows its length, in four bytes. Bad UTF-8 is kept, for the check of ids to name."""
    strings, end = [], 0
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        strings.append(raw[start:end].decode(errors="surrogateescape"))
    return strings if end == len(raw) else None


def _wants_binary(message: dict[str, Any]) -> bool:
    binary = _parameter("", message, "binary_data_output", bool)
    for index, output in enumerate(parse_list("outputs", message.get("outputs"))):
        require_object(place := f"outputs[{index}]", output, ("name", "parameters"))
        if output.get("name") != OUTPUT:
            raise mistake(f"{place}.name", f"must be {OUTPUT}", output.get("name"))
        if (own := _parameter(f"{place}.", output, "binary_data", bool)) is not None:
            binary = own
    return bool(binary)


def _timeout(message: dict[str, Any]) -> dict[str, int]:
    """Triton's clients give it in microseconds, with zero for the server's default."""
    microseconds, most = _parameter("", message, "timeout", int) or 0, 1000 * MAX_TIMEOUT_MS
    if not 0 <= microseconds <= most:
        raise mistake("parameters.timeout", f"must be from 0 to {most:,} microseconds", microseconds)
    return {"timeout_ms": -(-microseconds // 1000)} if microseconds else {}


def _parameter(prefix: str, owner: dict[str, Any], name: str, kind: type[int]) -> int | None:
    """Parameters are an open set, so those that nobody asks for pass."""
    if not isinstance(parameters := owner.get("parameters"), dict | None):
        raise mistake(f"{prefix}parameters", "must be a JSON object", parameters)
    if (value := (parameters or {}).get(name)) is not None and type(value) is not kind:
        rule = "must be true or false" if kind is bool else "must be a whole number"
        raise mistake(f"{prefix}parameters.{name}", rule, value)
    return value
