"""Stored items over HTTP, in both stores."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagrank.models import Ranker
from jagrank.models.requests.items import ItemChange, edits_of
from jagrank.models.scoring import scorer
from jagrank.models.stores import store as limits
from jagrank.models.stores.store import Event
from jagrank.service import ApiError, Client
from jagrank.service.engine import upkeep
from tests.models.test_catalogue import IDS, TENT, ids, scores
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401

X, ACME = "classic-guitar-red", {"filter": {"brand": "acme"}, "history": ["pro-tent-green"]}
BRANDED = [{"item": item, "attributes": {"brand": "acme"}} for item in ("sku-9", IDS[0], IDS[1])]


def buy(client, item, times):
    client.add_events([{"user": f"u{n}", "item": item, "id": item} for n in range(times)])


def test_the_next_ranking_obeys_and_so_do_a_swap_and_a_restart(model, location, monkeypatch):
    monkeypatch.setattr(upkeep, "_POLL_SECONDS", 1_000)
    with serving(model, store=location) as server, Client(server.url) as client:
        assert client.add_items([TENT, *BRANDED]) == 4
        assert set(ids(client.rank(**ACME))) == {"sku-9", *IDS[:2]}
        client.add_items([{"item": IDS[0], "hidden": True}])
        assert ids(client.rank([X], IDS[:2])) == [IDS[1]]
        assert client.forget_item(IDS[1]) and not client.forget_item(IDS[1])
        assert client.item("sku-9") == TENT | {
            "attributes": TENT["attributes"] | {"brand": "acme"},
            "hidden": False,
        }
        assert server.get("/v1/items", params={"q": "orange"}).json()["items"][0]["item"] == "sku-9"

        buy(client, X, 200)
        for _ in range(2):  # a retry counts nothing
            buy(client, "sku-9", 200)
        lifted = scores(client.rank([X]))
        assert "sku-9" in lifted
        for version in 1, 2:
            client.load_model(version)
            assert ids(client.rank(**ACME)) == ["sku-9"] and "sku-9" in ids(client.rank([X]))
        assert client.rank(user="u1", top_k=1, explain=True).items[0].because
    with serving(model, store=location) as server, Client(server.url) as client:
        assert scores(client.rank([X])) == pytest.approx(lifted, abs=1e-4)


def test_another_server_and_the_offline_command_follow(jagrank, model, location, tmp_path):  # noqa: F811
    asked = ACME | {"explain": True, "max_per": {"department": 1}}
    with serving(model, store=location) as first, serving(model, store=location) as second:
        first.post("/v1/items", json={"items": [TENT, *BRANDED]}).raise_for_status()
        eventually(lambda: second.rank(**asked).status_code == 200)
        assert (reply := second.rank(**asked).json()) == first.rank(**asked).json()
    (requests := tmp_path / "requests.jsonl").write_text(json.dumps(asked))
    assert json.loads(jagrank("rank", model, requests, "--store", location)[1]) == reply


def test_any_id_has_a_path_and_a_missing_item_is_a_404(model):
    with serving(model) as server, Client(server.url) as client:
        for item in "a/b", "..", "é ?#%", "line\nbreak":
            client.add_items([{"item": item, "name": "Odd"}])
            assert client.item(item)["name"] == "Odd" and client.forget_item(item)
            with pytest.raises(ApiError, match="not in the catalogue") as refusal:
                client.item(item)
            assert refusal.value.status == 404


def test_items_are_guarded_like_stored_data(model):
    with serving(model, host="0.0.0.0") as server:
        replies = (
            server.post("/v1/items", json={"items": []}),
            server.get("/v1/items/a"),
            server.delete("/v1/items/a"),
        )
        assert [reply.status_code for reply in replies] == [403] * 3
        assert server.rank(filter={"style": "Pro"}).status_code == 200


def test_a_call_past_a_limit_stores_nothing(model, location, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ITEMS", 3)
    with serving(model, store=location) as server, Client(server.url) as client:
        client.add_items([{"item": "a", "attributes": {"text": "x" * 20_000}}, {"item": "b"}])
        for changes, cause in (
            ([{"item": "c"}, {"item": "d"}], "at most 3 items"),
            ([{"item": "c"}, {"item": "a", "attributes": {"more": "x" * 20_000}}], "32,768"),
        ):
            reply = server.post("/v1/items", json={"items": changes})
            assert reply.status_code == 422 and cause in reply.json()["error"]
            assert server.get("/v1/items/c").status_code == 404
        client.forget_item("b")
        assert client.add_items([{"item": "c"}, {"item": "d"}]) == 2


def test_changes_at_once_all_stay(store):
    def change(number):
        store.edit_items(edits_of([ItemChange("a", attributes={str(number): number})]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(change, range(40)))
    ((item, (record, _)),) = store.items(0, 9).stored.items()
    assert (item, json.loads(record)["attributes"]) == ("a", {str(n): n for n in range(40)})


def test_a_replaced_store_takes_its_items_with_it(model, redis_server):
    import redis

    with serving(model, store=redis_server.url) as server, redis.Redis.from_url(redis_server.url) as raw:
        server.post("/v1/items", json={"items": BRANDED}).raise_for_status()
        raw.flushall()
        eventually(lambda: server.rank(**ACME).status_code == 422)


def test_import_stores_an_item_file_and_retraining_and_backups_keep_it(jagrank, shop, tmp_path):  # noqa: F811
    folder, file, copy = tmp_path / "model", tmp_path / "new.csv", f"{tmp_path}/copy.db"
    assert not jagrank(
        "train", shop / "events.csv", "--items", shop / "items.csv", "--out", folder, "--epochs", 1
    )[0]
    file.write_text("item_id,title,price,tags,sale,zip\nsku-9,Tent,99.50,a|B,TRUE,007\nsku-8,,3,c,false,\n")
    assert jagrank("import", "--items", file, folder)[1].startswith("Stored 2 items")
    attributes = {"price": 99.5, "sale": True, "tags": ["a", "B"], "zip": "007"}
    jagrank("backup", folder, "--out", backup := tmp_path / "backup")
    assert not jagrank("restore", backup, folder, "--store", copy)[0]
    with serving(folder, store=copy) as server, Client(server.url) as client:
        assert client.item("sku-9") == {
            "item": "sku-9",
            "name": "Tent",
            "attributes": attributes,
            "hidden": False,
        }
        assert ids(client.rank(filter={"price": {"lt": 10}, "tags": "c", "sale": False})) == ["sku-8"]
        for item in X, "sku-9", IDS[0]:
            buy(client, item, 100)
    jagrank("retrain", folder, "--store", copy)
    retrained = Ranker.load(folder, version=2)
    assert retrained.item("sku-9")["attributes"] == attributes
    assert retrained.item(X)["attributes"] == {"department": "music", "style": "Classic"}


@pytest.mark.parametrize("unknown", [0, 0.5, 0.99])
def test_a_long_stored_history_ranks_as_if_it_were_sent(model, location, store, unknown):
    choose = random.Random(0)
    items = [f'gone "{n}"\n' if choose.random() < unknown else choose.choice(IDS) for n in range(700)]
    events = [{"item": item, "action": "cart", "timestamp": 1.7e9 + n // 3} for n, item in enumerate(items)]
    store.append([("ada", Event(*event.values())) for event in events])
    sent = [{"item": X, "timestamp": 1.7e9 + 5}, {"item": IDS[0], "timestamp": 1.8e9}]
    with serving(model, store=location) as server:
        for more in {}, {"exclude_seen": True}:
            assert (
                server.rank(user="ada", history=sent, **more).json()
                == server.rank(history=events + sent, **more).json()
            )


def test_a_light_request_does_not_wait_for_a_pass_over_a_large_catalogue(model, monkeypatch):
    monkeypatch.setattr(scorer, "LARGE_CATALOGUE", 0)
    began, may_end, scan = threading.Event(), threading.Event(), scorer.Shortlister._by_scan

    def held(*arguments):
        began.set()
        assert may_end.wait(60)
        return scan(*arguments)

    with serving(model) as server, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(scorer.Shortlister, "_by_scan", held)
        heavy = pool.submit(server.rank, history=[X])
        assert began.wait(60) and server.rank(history=[X], candidates=IDS[:5]).status_code == 200
        may_end.set()
        assert len(heavy.result().json()["items"]) == 10


def test_an_index_is_built_once_and_a_damaged_one_again(model):
    pytest.importorskip("faiss")
    with serving(model, retrieval="index") as server, Client(server.url) as client:
        found = ids(client.rank([X]))
    assert found == ids(Ranker.load(model).rank([X]))
    built = (file := model / "2" / "index.safetensors").stat().st_mtime_ns
    assert ids(Ranker.load(model, retrieval="index").rank([X])) == found and file.stat().st_mtime_ns == built
    file.write_bytes(file.read_bytes()[:-500] + bytes(500))
    assert ids(Ranker.load(model, retrieval="index").rank([X])) == found
