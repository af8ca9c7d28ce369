"""The public surface as a flat mapping: each thing that is offered, and the facts that callers rely on."""

import dataclasses
import inspect
from importlib import import_module

from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

PACKAGES = ("jagrank.kernels", "jagrank.kernels.fractal", "jagrank.models", "jagrank.service")
_PROTOCOLS = {"__len__", "__iter__", "__getitem__", "__enter__", "__exit__", "__aenter__", "__aexit__"}
# Some of these classes' members exist only on an instance, made with these arguments.
_INSTANCES = {"Client": (), "AsyncClient": (), "ApiError": (422, "refused")}
_UNDESCRIBED = ("/", "/static/page.js", "/docs", "/openapi.json")


def python():
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            found |= of_class(path, thing) if inspect.isclass(thing) else of_function(path, thing)
    return found


def of_function(path, function, bound=0):
    """The first `bound` parameters are not the caller's to give."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[bound:]
    except (TypeError, ValueError):  # a constant, or an exception with the built-in constructor
        return {path: {}}
    found, required = {}, []
    for position, parameter in enumerate(parameters):
        name, facts = parameter.name, {"kind": parameter.kind.name.lower()}
        if parameter.kind < parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            name = "*" if parameter.kind is parameter.VAR_POSITIONAL else "**"
        elif parameter.default is parameter.empty:
            required.append(name)
        else:
            facts["default"] = repr(parameter.default)
        found[f"{path}({name})"] = facts
    return {path: {"required": required}} | found


def of_class(path, cls):
    found = of_function(path, cls)
    found[path]["bases"] = [base.__name__ for base in cls.__mro__[1:-1] if not base.__name__.startswith("_")]
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else ()
    for position, name in enumerate(getattr(cls, "_fields", fields)):
        found[f"{path}.{name}"] = {"position": position}

    owner = cls(*_INSTANCES[cls.__name__]) if cls.__name__ in _INSTANCES else cls
    names = set(() if owner is cls else vars(owner))
    for base in cls.__mro__:
        if base.__module__ != "builtins":
            names |= {*vars(base), *inspect.get_annotations(base)}
    for name in sorted(name for name in names if not name.startswith("_") or name in _PROTOCOLS):
        member, place = getattr(owner, name, None), f"{path}.{name}"
        if not inspect.isroutine(member):
            found.setdefault(place, {})["kind"] = "attribute"
            continue
        static = isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
        found |= of_function(place, member, bound=int(owner is cls and not static))
        found[place]["kind"] = "static method" if static else "method"
    return found


def commands(app):
    found = {}
    for name, command in get_command(app).commands.items():
        required = []
        found[f"jagrank {name}"] = {"required": required}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            # An argument's name is never typed, so it goes by its place.
            spellings = [f"argument {arguments.index(each) + 1}"] if each in arguments else each.opts
            facts = {"variables": [each.envvar] if isinstance(each.envvar, str) else list(each.envvar or ())}
            facts["switch"] = getattr(each, "is_flag", False)
            kind = getattr(each, "type_descriptor", None) or each.type  # older Typers have Click's `type`
            facts["choices"] = list(getattr(kind, "choices", None) or ()) or None
            if each.required:
                required.append(spellings[0])
            else:
                facts["default"] = repr(each.default)
            found |= {f"jagrank {name} {spelling}": facts for spelling in [*spellings, *each.secondary_opts]}
    return found


def routes(server):
    found = of_description(server.get("/openapi.json").json())
    for path in _UNDESCRIBED:
        found |= {f"{how} {path}": {} for how in ("GET", "HEAD") if server.request(how, path).is_success}
    return found


def of_description(description):
    def resolved(part):
        if "$ref" not in part:
            return part
        target = description
        for step in part["$ref"].split("/")[1:]:
            target = target[step]
        return resolved(target)

    def forms(schema):
        yield (schema := resolved(schema))
        for key in "anyOf", "oneOf", "allOf":
            for form in schema.get(key, ()):
                yield from forms(form)

    def walk(place, schema, above):
        facts = found.setdefault(place, {"required": []})
        for form in forms(schema):
            if any(form is outer for outer in above):  # a schema may hold itself
                continue
            facts["required"] += form.get("required", ())
            for name, field in form.get("properties", {}).items():
                walk(f"{place}.{name}", field, [*above, form])
            if "items" in form:
                walk(f"{place}[]", form["items"], [*above, form])

    found = {}
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            route, parameters = (
                f"{method.upper()} {path}",
                list(map(resolved, operation.get("parameters", ()))),
            )
            found[route] = {"required": [each["name"] for each in parameters if each.get("required")]}
            found |= {f"{route} {each['in']} {each['name']}": {} for each in parameters}
            if body := resolved(operation.get("requestBody", {})):
                walk(f"{route} body", body["content"]["application/json"]["schema"], [])
    return found


def metrics(server):
    server.rank().raise_for_status()  # some have no sample until then
    return {
        sample.name: {"type": family.type, "labels": sorted(sample.labels)}
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
    }
