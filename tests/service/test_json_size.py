"""Small bodies that would become many objects."""

import gzip
import json
import random
import tracemalloc

import pytest

from jagrank.models import RequestError
from jagrank.service.wire import json_size
from jagrank.service.wire.bodies import inflate, parse_json
from jagrank.service.wire.json_size import MAX_CONTAINERS, MAX_VALUES, require_few_values
from tests.servers import serving

BOMBS = [
    b'{"history": [%s0]}' % (unit * (4_000_000 // len(unit)))
    for unit in (b"[[]],", b"{},", b'"ab",', b"[", b"9" * 401 + b",")
]


@pytest.mark.parametrize("bomb", BOMBS, ids=range(len(BOMBS)))
def test_a_bomb_is_refused_before_it_is_parsed_or_even_inflated_whole(bomb):
    json_size.warm_up()
    packed = gzip.compress(bomb, 1)
    tracemalloc.start()
    try:
        for read in lambda: parse_json(bomb), lambda: parse_json(inflate(packed, "gzip")):
            with pytest.raises(RequestError, match=r"^history: a list may hold at most"):
                read()
        assert tracemalloc.get_traced_memory()[1] < (10 << 20 if b"ab" in bomb else 2 << 20)
    finally:
        tracemalloc.stop()


def test_every_route_refuses_a_bomb_and_takes_the_longest_lists(shop, tmp_path):
    routes = "/v1/rank", "/v1/events", "/v1/impressions", "/v1/models/load", "/v2/models/ranker/infer"
    late = b" " * 600_000 + BOMBS[0][:3_000_000]
    event = {"user": "u", "item": "[{,}]" * 20, "action": "cart", "timestamp": 1, "id": 1, "impression": "s"}
    shown = {"id": "s", "user": "u", "items": list(range(15)), "context": {"device": "phone"}}
    with serving(shop / "model", store=str(tmp_path / "store.db")) as server:

        def post(route, body):
            return server.post(route, content=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"})

        for route in routes:
            for reply in post(route, late), server.post(route, content=late):
                assert reply.status_code == 422 and "250,000 values" in reply.json()["error"]
        for name, record in ("events", event), ("impressions", shown):
            assert post(f"/v1/{name}", json.dumps({name: [record] * 10_000}).encode()).status_code == 200


def sizes(value):
    """Its containers, and its values with each empty container counted as holding one."""
    if not isinstance(value, list | dict):
        return 0, 0
    inner = list(map(sizes, value.values() if isinstance(value, dict) else value))
    return 1 + sum(size[0] for size in inner), max(1, len(inner)) + sum(size[1] for size in inner)


def test_the_limits_fall_where_a_parser_says_whatever_the_strings_hold():
    choose = random.Random(0)

    def text():
        return "".join(choose.choices('"\\,:[]{}é', k=choose.randrange(5)))

    def value(depth):
        inner = [value(depth - 1) for _ in range(choose.randrange(4) if depth else 0)]
        return choose.choice([text(), inner, {text(): one for one in inner}])

    for _ in range(100):
        containers, values = sizes(start := [value(4), value(4)])
        head = json.dumps(start, ensure_ascii=False).encode()[:-1]
        for filler, room in (b",[]", MAX_CONTAINERS - containers), (b",0", MAX_VALUES - values):
            require_few_values(head + filler * room + b"]" + b"[" * MAX_VALUES)
            with pytest.raises(RequestError):
                require_few_values(head + filler * (room + 1) + b"]")
    require_few_values(b'["' + b"\\" * (2 * MAX_CONTAINERS + 1))
