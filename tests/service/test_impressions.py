"""Reporting impressions and labels over HTTP, and what the server says about them."""

import json
import logging
import shlex
import shutil
import time
from contextlib import closing

import pytest

from jagrank.models.stores import open_store
from jagrank.models.stores.store import Impression, Label
from jagrank.service import Client
from jagrank.service.commands.histories import export
from jagrank.service.metrics import advice
from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_following import COLUMNS

GOOD = {"id": "s1", "user": "ada", "items": ["a", "b"]}


@pytest.fixture
def model(news, tmp_path):
    return shutil.copytree(news / "model", tmp_path / "model")


def stored(folder):
    with closing(open_store(None, folder)) as store:
        return list(store.impressions())


def test_an_impression_and_its_label_are_stored_once_with_their_defaults(model):
    click, before = {"user": "ada", "item": "b", "impression": "s1"}, time.time() - 1
    full = {"items": [7, "b", "7"], "context": {"device": True}, "timestamp": 4e9, "model_version": 1}
    with serving(model) as server, Client(server.url) as client:
        assert client.add_impressions([GOOD, GOOD | full | {"id": 2}]) == 2
        assert server.post("/v1/impressions", json={"impressions": [GOOD]}).json() == {
            "stored": 0,
            "repeated": 1,
        }
        assert [client.add_events([event]) for event in (click, click | {"action": "clicked"})] == [1, 0]
        assert client.events("ada")[0].items() >= {"action": "clicked", "impression": "s1"}.items()
        assert [server.metric(f"jagrank_{x}_total") for x in ("stored_impressions", "shown_items")] == [2, 4]
        assert server.metric('jagrank_memory_bytes{kind="counters"}') > 0
        assert 0 <= server.metric("jagrank_impression_age_seconds") < time.time() - before
        client.rank(candidates=["a", "article-1", "never-seen", "unwanted"], exclude=["unwanted"])
        assert [server.metric(f"jagrank_{x}candidates_total") for x in ("", "unknown_")] == [3, 1]
    (first, labels), (second, _) = stored(model)
    assert (first._replace(timestamp=0), labels) == (
        Impression("s1", "ada", ["a", "b"], {}, 0, 2),
        [Label("b", "clicked")],
    )
    assert second._replace(timestamp=0) == Impression("2", "ada", ["7", "b"], {"device": "true"}, 0, 1)
    assert before < first.timestamp == second.timestamp < time.time()


def test_a_bad_call_names_its_field_and_stores_nothing(model):
    mistakes = [
        *((name, None) for name in ("id", "items")),
        ("user", ""),
        *(("items", bad) for bad in ([], "a", [""])),
        *(("context", bad) for bad in ({"tab": "home"}, {"device": []}, "phone")),
        *(("model_version", bad) for bad in (0, "2", 2**63)),
        ("timestamp", "soon"),
    ]
    with serving(model) as server:
        for name, value in mistakes:
            reply = server.post("/v1/impressions", json={"impressions": [GOOD, GOOD | {name: value}]})
            assert reply.status_code == 422 and reply.json()["error"].startswith(f"impressions[1].{name}")
        assert server.rank(user="ada", context={"tab": "home"}).status_code == 422
        assert server.rank(user="ada", context={"device": "watch"}).status_code == 200
    assert not (model / "store.db").exists()


def test_counters_are_guarded_like_stored_data(model):
    with serving(model, host="0.0.0.0") as server:
        assert (server.rank(user="reader-1").status_code, server.rank().status_code) == (403, 200)


def test_a_next_item_version_collects_impressions_and_counts_nothing(shop, tmp_path):
    with serving(shop / "model", store=str(tmp_path / "store.db")) as server:
        with Client(server.url) as client:
            assert client.add_impressions([GOOD | {"context": {"tab": 5}}]) == 1
            client.add_events(
                [{"user": "ada", "item": "a", "impression": "s1"}, {"user": "ada", "item": "b"}]
            )
        assert "impression_age" not in server.get("/metrics").text
    ((impression, labels),) = stored(tmp_path)
    assert (impression.context, labels) == ({"tab": "5"}, [Label("a", None)])
    with closing(open_store(None, tmp_path)) as store:
        assert store.feed(0, 9).newest == 2


def test_each_warning_comes_once_until_it_mends(model, monkeypatch, caplog):
    monkeypatch.setattr(advice, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(advice, "_SILENT_RANKINGS", 3)
    monkeypatch.setattr(advice, "_WINDOW_CANDIDATES", 4)

    def warnings_after(candidates):
        caplog.clear()
        for _ in range(6):
            client.rank(candidates=candidates)
        return [record.message[:15] for record in caplog.records if record.levelno == logging.WARNING]

    with serving(model) as server, Client(server.url) as client:
        for id in "s1", "s2":
            assert warnings_after(["x", "y"]) == ["Most candidates", "No impressions "]
            assert warnings_after(["x", "y"]) == warnings_after(["article-1", "article-2"]) == []
            client.add_impressions([GOOD | {"id": id}])


def test_the_loop_from_a_log_to_the_next_version(jagrank, news, model, tmp_path, capfd):  # noqa: F811
    log, out = news / "impressions.csv", tmp_path / "what was shown.csv"
    summary = json.loads(jagrank("inspect", log, *COLUMNS, "--json")[1])
    assert "slates by size" in jagrank("inspect", log, *COLUMNS)[1]
    assert "above 0" in jagrank("import", log, model, *COLUMNS, "--keep-impressions", 0)[0]
    assert "Left out" not in jagrank("import", log, model, *COLUMNS)[1]

    with serving(model) as server, Client(server.url) as client:
        asked = {"user": "ada", "context": {"device": "phone"}, "timestamp": summary["last"] + 60}
        page = [ranked.item for ranked in client.rank(candidates=["new", "article-1"], **asked).items]
        client.add_impressions([asked | {"id": "s1", "items": page}])
        client.add_events([{"user": "ada", "item": "new", "impression": "s1"}])

        export(model, None, out, impressions=True)
        header, *rows = out.read_text().splitlines()
        assert header == "impression_id,user_id,item_id,timestamp,position,model_version,device,clicked"
        assert len(rows) == summary["rows"] + 2
        assert f"s1,ada,new,{asked['timestamp']},{page.index('new') + 1},2,phone,1" in rows

        _, *command = shlex.split(capfd.readouterr().err.splitlines()[-1])
        assert not jagrank(*command, "--epochs", 1)[0]
        assert client.load_model("latest")["model_version"] == 3
        assert client.rank(**asked).history.used == 1  # in the new log and in the store, and counted once


def test_the_report_shows_calibration_new_items_and_what_signals_are_worth(jagrank, news, tmp_path):  # noqa: F811
    text = jagrank("report", news / "model", "--html", page := tmp_path / "report.html")[1]
    report = json.loads(jagrank("report", news / "model", "--json")[1])
    figures = report["model"]["slate_auc"], report["new_items"]["auc"], report["signal_worth"]["item"]
    for shown in text, page.read_text():
        assert all(f"{figure:.4f}" in shown for figure in figures)
    assert "Calibration" in page.read_text() and "<svg" in page.read_text()
