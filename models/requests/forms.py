"""Declaring a request as a NamedTuple. Its checks, its JSON Schema and its Python signature follow from that.

A field is `name: Annotated[checked type, rule, description]`. One with no default is required.
This is for the requests that a `Ranker` takes too, on a host that may have no pydantic.
"""

import reprlib
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, wraps
from inspect import Parameter, signature
from typing import Any, Generic, TypeVar, get_type_hints

from ..errors import RequestError

Checked = TypeVar("Checked")
Method = TypeVar("Method", bound=Callable[..., Any])
Schema = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Rule(Generic[Checked]):
    """How one kind of value is checked. It can also annotate a field of a pydantic model."""

    check: Callable[[str, Any], Checked]  # from a value's place in the request, and the value
    schema: Schema

    def __get_pydantic_core_schema__(self, *_: Any) -> Mapping[str, Any]:
        return {
            "type": "function-plain",
            "function": {"type": "no-info", "function": partial(self.check, "")},
        }

    def __get_pydantic_json_schema__(self, *_: Any) -> Schema:
        return deepcopy(self.schema)


class Form(Generic[Checked]):
    """The rule for a JSON object. A null field counts as absent."""

    def __init__(self, declaration: type[Checked]) -> None:
        hints = get_type_hints(declaration, include_extras=True)
        fields = {name: hint.__metadata__ for name, hint in hints.items()}
        self._make, self._defaults = declaration, vars(declaration)["_field_defaults"]
        self._checks = {name: rule.check for name, (rule, _) in fields.items()}
        self._required = [name for name in fields if name not in self._defaults]
        described = {name: rule.schema | {"description": text} for name, (rule, text) in fields.items()}
        self.schema = object_of(*self._required, **described)

    def parse(self, body: Any) -> Checked:
        """Raises RequestError at the first mistake."""
        return self.check("body", body)

    def check(self, place: str, given: Any) -> Checked:
        require_object(place, given, self._checks)
        prefix, checks = "" if place == "body" else f"{place}.", self._checks
        fields = {name: checks[name](prefix + name, x) for name, x in given.items() if x is not None}
        for name in self._required:
            if name not in fields:
                raise RequestError(f"{prefix}{name}: is required")
        return self._make(**fields)

    def as_keywords(self, method: Method) -> Method:
        """Replaces a method's `**fields` with the fields that it does not name itself."""
        *own, _ = signature(method).parameters.values()
        others = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default)
            for name, default in self._defaults.items()
            if name not in signature(method).parameters
        ]
        spelled_out = signature(method).replace(parameters=own + others)

        @wraps(method)
        def with_keywords(*arguments: Any, **keywords: Any) -> Any:
            spelled_out.bind(*arguments, **keywords)  # refuses a misspelled one, as any function would
            return method(*arguments, **keywords)

        vars(with_keywords)["__signature__"] = spelled_out
        return with_keywords  # pyright: ignore[reportReturnType]


def object_of(*required: str, **properties: Schema) -> Schema:
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(required)}


def require_object(place: str, value: Any, fields: Collection[str]) -> None:
    if not isinstance(value, dict | Mapping):  # a check against the abstract type alone is slow
        raise mistake(place, "must be a JSON object", value)
    for field in value:
        if field not in fields:
            known = ", ".join(fields) or "none"
            raise RequestError(f"{place}: unknown field {reprlib.repr(field)}; the fields are {known}")


def mistake(place: str, rule: str, value: object) -> RequestError:
    return RequestError(f"{place}: {rule}, not {reprlib.repr(value)}")
