"""What a release offered is still offered. A snapshot is never regenerated: a new release adds its own."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import pytest
from typer import Option, Typer

from jagrank.service.cli import app
from tests.servers import serving

from . import surface
from .breaks import breaks

RELEASES = ["4c5d73c"]
PARTS = ["python", "commands", "routes", "metrics"]


def snapshot(release):
    return json.loads(Path(__file__).with_name(f"{release}.json").read_bytes())


@pytest.fixture(scope="module")
def offered(shop, tmp_path_factory):
    with serving(shutil.copytree(shop / "model", tmp_path_factory.mktemp("surface") / "model")) as server:
        served = {"routes": surface.routes(server), "metrics": surface.metrics(server)}
    return {"python": surface.python(), "commands": surface.commands(app)} | served


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", RELEASES)
def test_all_that_was_released_is_still_offered(offered, release, part):
    assert breaks(snapshot(release)[part], offered[part]) == []


@pytest.mark.parametrize(
    ("part", "name", "change"),
    [
        ("python", "jagrank.models.RequestError", {"bases": ["ValueError", "Exception", "BaseException"]}),
        ("python", "jagrank.service.Client.rank(top_k)", {"default": "10"}),
        ("commands", "jagrank serve --port", {"variables": ["PORT"]}),
        ("routes", "POST /v1/events body.events[]", {"required": ["user", "item", "id"]}),
        ("metrics", "jagrank_requests_total", {"labels": ["route"]}),
        ("metrics", "jagrank_requests_total", {"type": "gauge"}),
    ],
)
def test_a_change_or_a_loss_is_noticed(part, name, change):
    old = snapshot(RELEASES[0])[part]
    (found,) = breaks(old, old | {name: old[name] | change})
    assert found.startswith(f"{name}: ")
    assert breaks(old, {key: old[key] for key in old if key != name}) == [f"{name} is gone"]


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: 0, False),
        (lambda a=0, b=1, *, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b=2, *, c=2: 0, True),
        (lambda a, b=1, *, c: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_a_signature_may_only_gain_what_is_optional(new, broken):
    old = surface.of_function("f", lambda a, b=1, *, c=2: 0)
    assert bool(breaks(old, surface.of_function("f", new))) == broken


def test_fields_keep_their_order():
    class Old(NamedTuple):
        a: int
        b: int

    class New(NamedTuple):
        b: int
        a: int

    assert "T.a: position was 0, and is 1" in breaks(surface.of_class("T", Old), surface.of_class("T", New))


def test_a_flag_may_gain_choices_and_not_lose_them():
    def offering(choices):
        def command(device: Annotated[choices, Option()] = "cpu"): ...

        toy = Typer()
        for name in "train", "serve":
            toy.command(name)(command)
        return surface.commands(toy)

    few, more, any_text = map(offering, (Literal["cpu"], Literal["cpu", "cuda"], str))
    assert breaks(few, more) == breaks(more, any_text) == []
    assert len(breaks(more, few)) == len(breaks(any_text, more)) == 2


def test_request_fields_are_found_through_references():
    def described(schema, **named):
        body = {"content": {"application/json": {"schema": schema}}}
        return surface.of_description({"paths": {"/r": {"post": {"requestBody": body}}}, "named": named})

    old, reference = (
        described({"properties": {"a": {"items": {"properties": {"b": {}}}}}}),
        {"$ref": "#/named/R"},
    )
    nested = {"a": {"anyOf": [{"type": "null"}, {"items": reference}]}}
    inner = {"a": {"anyOf": [{"type": "null"}, {"items": {"$ref": "#/named/B"}}]}, "again": reference}
    assert breaks(old, described(reference, R={"properties": inner}, B={"properties": {"b": {}}})) == []
    assert breaks(old, described(reference, R={"properties": nested})) == ["POST /r body.a[].b is gone"]
