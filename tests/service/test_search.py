"""Reranking a search engine's results: request features, the query and amounts."""

import csv
import json
from contextlib import closing
from itertools import groupby

import numpy as np
import pytest

from jagrank.models import Ranker, train
from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log
from jagrank.models.stores import open_store
from jagrank.models.training.measures import auc
from jagrank.service import Client, backups
from jagrank.service.commands.shop_search import COLUMNS
from jagrank.service.transfer.exporting import export_impressions
from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.stores import contents

FOUND = [f"product-{n}" for n in range(3)]
ASKED = {"candidates": FOUND, "search": "red tent", "features": {"engine_score": [2.5, None, 0.1]}}
SHOWN = {"id": "s1", "items": FOUND, "search": "red tent", "features": {"shipping": ["free", None, "slow"]}}
PAID = {"user": "ada", "item": FOUND[0], "impression": "s1", "action": "revenue"}


@pytest.fixture(scope="module")
def server(search, tmp_path_factory):
    with serving(search / "model", store=str(tmp_path_factory.mktemp("search") / "store.db")) as server:
        yield server


def scores_of(reply):
    return {one["item"]: one["score"] for one in reply["items"]}


def test_a_query_and_items_that_training_never_met_are_matched(search):
    with Ranker.load(search / "model") as ranker:
        names = {"a": "Zanzibar kayak 77", "b": "Plain wool socks"}
        ranker.add_items([{"item": id, "name": name} for id, name in names.items()])
        firsts = [
            ranker.rank([], ["a", "b"], search=query).items[0].item
            for query in ("zanzibar kayak", "wool socks")
        ]
    assert firsts == ["a", "b"]


def test_a_feature_moves_the_expected_amount(server):
    def revenue(in_stock):
        found = server.rank(**ASKED | {"features": {"in_stock": [in_stock] * 3}}).json()["items"]
        return sum(one["values"]["revenue"] for one in found)

    assert revenue(1) > revenue(0) >= 0


def test_multiply_by_adds_the_log_of_an_attribute(server):
    plain, weighed = (
        scores_of(server.rank(**ASKED, **more).json()) for more in ({}, {"multiply_by": "price"})
    )
    prices = [server.get(f"/v1/items/{item}").json()["attributes"]["price"] for item in FOUND]
    assert [weighed[item] - plain[item] for item in FOUND] == pytest.approx(np.log(prices), abs=1e-4)


def test_every_way_in_gives_the_same_scores(search, server):
    expected = scores_of(server.rank(**ASKED).json())
    with Ranker.load(search / "model") as ranker, Client(server.url) as client:
        for way in ranker, client:
            assert scores_of(way.rank(**ASKED).to_dict()) == pytest.approx(expected, abs=1e-4)
    inputs = [
        {"name": "candidates", "datatype": "BYTES", "shape": [3], "data": FOUND},
        {"name": "search", "datatype": "BYTES", "shape": [1], "data": ["red tent"]},
        {"name": "engine_score", "datatype": "FP32", "shape": [3], "data": [2.5, 1, 0.1]},
    ]
    expected = scores_of(server.rank(**ASKED | {"features": {"engine_score": [2.5, 1, 0.1]}}).json())
    reply = server.post("/v2/models/ranker/infer", json={"inputs": inputs}).json()
    assert reply["outputs"][0]["data"] == pytest.approx([expected[item] for item in FOUND], abs=1e-4)


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("rank", ASKED | {"features": {"price": [1]}}, "features"),
        ("rank", ASKED | {"features": {"price": [1, "dear", 3]}}, "price"),
        ("rank", ASKED | {"features": {"weight": [1, 2, 3]}}, "weight"),
        ("rank", ASKED | {"search": "é" * 501}, "search"),
        ("rank", {"search": "tent"}, "search"),
        ("impressions", {"impressions": [SHOWN, SHOWN | {"features": {"price": [1]}}]}, "impressions[1]"),
        ("impressions", {"impressions": [SHOWN | {"features": {"price": [1, "dear", 3]}}]}, "impressions[0]"),
        ("events", {"events": [PAID | {"value": 1}, PAID | {"value": -1}]}, "events[1].value"),
        ("events", {"events": [PAID | {"value": float("inf")}]}, "value"),
    ],
)
def test_bad_input_names_its_place_and_stores_nothing(server, path, body, place):
    reply = server.post(f"/v1/{path}", content=json.dumps(body).replace("Infinity", "1e999"))
    assert reply.status_code == 422 and place in reply.json()["error"]
    assert server.get("/v1/users/ada/events").json()["events"] == []
    assert server.metric("jagrank_stored_impressions_total") == 0


def test_a_store_keeps_them_for_export_and_backup_and_erases_the_query(search, location, tmp_path):
    with serving(search / "model", store=location) as server, Client(server.url) as client:
        client.add_impressions([SHOWN | {"user": "ada"}, SHOWN | {"search": "stove"}])
        paid = [PAID | {"id": "o1", "value": 10.5}, PAID | {"id": "o2", "value": 2}]
        assert [client.add_events(paid), client.add_events(paid)] == [2, 0]
        assert server.metric('jagrank_version_values_total{value="revenue",version="1"}') == 12.5
        assert "red tent" not in server.get("/metrics").text
    with closing(open_store(location, tmp_path)) as store, closing(open_store(None, tmp_path)) as copy:
        written = export_impressions(store, tmp_path / "out.csv")
        backups.back_up(store, tmp_path / "backup.jsonl.gz")
        if location.startswith("redis"):
            backups.restore(tmp_path / "backup.jsonl.gz", copy)
            assert list(copy.impressions()) == list(store.impressions())
        store.erase("ada")
    flags = zip(written.flags[::2], written.flags[1::2], strict=True)
    log = read_log(
        tmp_path / "out.csv", LogOptions.of(**{name[2:].replace("-", "_"): x for name, x in flags})
    )
    ada = [log.user_ids[user] for user in log.users].index("ada")
    assert (log.search_at(ada), log.features_at(ada)) == ("red tent", SHOWN["features"])
    assert log.amounts["revenue"][log.offsets[ada] :][:3].tolist() == [12.5, 0, 0]
    assert "red tent" not in contents(location) and "stove" in contents(location)


def test_the_live_figures_are_those_of_the_scores_that_were_served(jagrank, search, tmp_path):  # noqa: F811
    with (search / "later.csv").open() as file:
        slates = [list(rows) for _, rows in groupby(csv.DictReader(file), lambda row: row["search_id"])]
    chances, clicks = [], []
    with serving(search / "model", store=str(tmp_path / "store.db")) as server, Client(server.url) as client:
        for rows in slates:
            first, items = rows[0], [row["item_id"] for row in rows]
            asked = {"user": first["user_id"], "search": first["query"], "timestamp": int(first["timestamp"])}
            asked["features"] = {name: [row[name] for row in rows] for name in COLUMNS["features"].split(",")}
            asked["features"] |= {
                x: list(map(float, own)) for x, own in asked["features"].items() if x != "shipping"
            }
            found = {one.item: one.actions["clicked"] for one in client.rank([], items, **asked).items}
            chances += [found[item] for item in items]
            clicks += [row["clicked"] == "1" for row in rows]
            client.add_impressions([asked | {"id": first["search_id"], "items": items}])
            label = {"user": first["user_id"], "impression": first["search_id"]}
            events = [label | {"item": row["item_id"]} for row in rows if row["clicked"] == "1"]
            events += [
                label | {"item": row["item_id"], "action": "revenue", "value": float(row["revenue"])}
                for row in rows
                if float(row["revenue"])
            ]
            if events:
                client.add_events(events)
        live = [server.metric(f'jagrank_version_{name}{{version="1"}}') for name in ("auc", "calibration")]
    served = [auc(np.array(chances), np.array(clicks)), np.sum(chances) / np.sum(clicks)]
    assert live == pytest.approx(served, abs=0.01)
    offline = json.loads(jagrank("evaluate", search / "model", search / "searches.csv", "--json")[1])[
        "versions"
    ]["1"]
    assert live == [pytest.approx(offline["auc"], abs=0.02), pytest.approx(offline["calibration"], rel=0.05)]


def test_judged_lists_need_no_users_or_times(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"q{n // 8},d{n},{x:.3f},{int(3 * x)}" for n, x in enumerate(random.random(1_600))]
    (tmp_path / "judged.csv").write_text("\n".join(["query,item,bm25,grade", *rows]))
    flags = {"user_col": "none", "slate_col": "query", "value": "grade", "features": "bm25"}
    with train(
        tmp_path / "judged.csv", tmp_path / "model", effort="quick", progress=False, **flags
    ) as ranker:
        found = ranker.rank([], ["a", "b", "c"], features={"bm25": [0.1, 0.9, 0.5]}).items
    assert [one.item for one in found] == ["b", "c", "a"]
    assert [one.values["grade"] for one in found[::2]] == pytest.approx([2, 0], abs=0.3)
