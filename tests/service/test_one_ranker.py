# ruff: noqa: F811
"""Events and impressions in one version: what each adds, that nothing leaks, and that serving agrees."""

import json
import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from jagrank.models import InputError, Ranker, train
from jagrank.models.scoring import resolve, scorer
from jagrank.models.stores import open_store
from tests.fixtures import built_once
from tests.models.test_impression_training import scored
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401

FLAGS = {"label": "clicked", "slate_col": "slate", "epochs": 6, "max_history": 16, "progress": False}
FLAGS |= {"width": 32, "layers": 1}
START, LESSONS = 1_735_689_600, 300
IDS = [f"i{n}" for n in range(LESSONS)]


def write_school(folder):
    """Users work through a ring of lessons. Only a few of the later ones are reached through a slate."""
    random, events, rows = np.random.default_rng(0), [], []
    lessons = random.integers(LESSONS, size=300)
    for step, user in enumerate(random.integers(300, size=6_000)):
        lessons[user] = lesson = (lessons[user] + 1) % LESSONS
        if step < 3_000 or random.random() < 0.8:
            events.append((f"u{user}", IDS[lesson], "read", START + 60 * step))
            continue
        shown = (lesson + np.append(0, 1 + random.permutation(LESSONS - 1)[:4])) % LESSONS
        rows += [
            (step, f"u{user}", IDS[x], START + 60 * step, x == lesson) for x in random.permutation(shown)
        ]
    pd.DataFrame(events, columns=["user", "item", "action", "time"]).to_csv(
        folder / "events.csv", index=False
    )
    pd.DataFrame(rows, columns=["slate", "user", "item", "time", "clicked"]).to_csv(
        folder / "shown.csv", index=False
    )


def build_school(folder):
    """Before the cut, version 1 learns the events, 2 the impressions, and 3 both."""
    write_school(folder)
    events, shown = (pd.read_csv(folder / name) for name in ("events.csv", "shown.csv"))
    shown = shown[shown.time < START + 60 * 5_000]
    train(events[events.time < shown.time.max()], folder / "draft", epochs=1, max_history=16, progress=False)
    train(shown, folder / "draft", **FLAGS)
    train(shown, folder / "draft", events=folder / "events.csv", **FLAGS)
    (folder / "draft").rename(folder / "model")


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    return built_once(tmp_path_factory, "school", build_school)


@pytest.fixture
def model(school, tmp_path):
    return shutil.copytree(school / "model", tmp_path / "model")


def test_evaluate_compares_every_kind_of_version_and_the_events_teach_what_few_slates_cannot(jagrank, school):
    versions = [f"--version={number}" for number in (1, 2, 3)]
    found = json.loads(jagrank("evaluate", school / "model", school / "shown.csv", *versions, "--json")[1])
    events, impressions, both = (found["versions"][number] for number in "123")
    assert impressions["slate_auc"] < 0.8 < 0.95 < min(events["slate_auc"], both["slate_auc"])
    assert "log_loss" not in events and both["log_loss"] < impressions["log_loss"]


def test_no_slate_is_scored_with_an_event_of_its_own_moment_or_later(school, tmp_path):
    events, shown = (pd.read_csv(school / name) for name in ("events.csv", "shown.csv"))
    report, logits = scored(shown, tmp_path / "whole", events=events, **FLAGS | {"epochs": 1})
    tested = shown[-report["rows"] :]
    moment = tested.time.iloc[len(tested) // 2]
    changed = events.assign(item=events.item.where(events.time < moment, "i0"))
    _, again = scored(shown, tmp_path / "changed", events=changed, **FLAGS | {"epochs": 1})
    before = (tested.time <= moment).sum()
    np.testing.assert_allclose(again[:before], logits[:before], atol=1e-4)
    assert np.abs(again[before:] - logits[before:]).max() > 1


def test_every_stored_event_is_history_whether_imported_or_posted(jagrank, school, model):
    def best(user):
        reply = server.rank(user=user, top_k=1).json()
        return reply["items"][0]["item"], reply["history"]["used"]

    past = pd.DataFrame({"user": "new", "item": IDS[40:45], "action": "read", "time": START + np.arange(5)})
    past.to_csv(file := model.with_name("past.csv"), index=False)
    with serving(model) as server:
        assert best("new")[1] == 0
        jagrank("import", file, model)
        assert eventually(lambda: best("new")[1]) == 5
        assert best("new")[0] in IDS[45:48]  # no slate has taught it to tell those apart
        for item in IDS[200:204]:
            server.post("/v1/events", json={"events": [{"user": "new", "item": item, "action": "read"}]})
        assert best("new")[0] in IDS[204:207] and best("new")[1] == 9
        history = [{"item": x.item, "action": "read", "timestamp": x.time} for x in past.itertuples()]
        inline = server.rank(history=history, candidates=IDS[44:48]).json()["items"]
        server.post("/v1/events", json={"events": [x | {"user": "twin"} for x in history]})
        assert server.rank(user="twin", candidates=IDS[44:48]).json()["items"] == inline


def test_a_label_that_the_event_log_has_too_is_one_event(jagrank, school, model):
    shown = pd.read_csv(school / "shown.csv")
    clicks = shown[shown.clicked & (shown.user == shown.user[0])][:1]
    clicks.assign(time=clicks.time + 5)[["user", "item", "time"]].to_csv(
        file := model.with_name("x.csv"), index=False
    )
    with serving(model, version=2) as server:
        counted = server.rank(user=shown.user[0]).json()["history"]["used"]
    jagrank("import", file, model)
    with serving(model, version=2) as server:
        assert server.rank(user=shown.user[0]).json()["history"]["used"] == counted > 0


@pytest.mark.parametrize("retrieval", ["exact", "index"])
def test_a_small_shortlist_holds_the_best_items_of_a_version_of_impressions(model, retrieval, monkeypatch):
    monkeypatch.setattr(resolve, "SHORTLIST", 60)
    ranker, kept = Ranker.load(model, retrieval=retrieval), []
    for start in range(0, 280, 14):
        history = [{"item": item, "action": "read"} for item in IDS[start : start + 4]]
        true, drawn = (ranker.rank(history, ids, top_k=3, exclude_seen=True).items for ids in (IDS, None))
        assert drawn[0].item == true[0].item
        kept += [x.item in {y.item for y in drawn} for x in true]
    assert np.mean(kept) > 0.9


def test_a_version_of_impressions_scans_a_large_catalogue_in_the_heavy_lane(model, monkeypatch):
    monkeypatch.setattr(scorer, "LARGE_CATALOGUE", 10)
    ranker = Ranker.load(model)
    query = ranker.resolve(resolve.Request(user="u1")).query
    assert query.candidates is None and ranker.scorer.is_heavy(query)


def test_retrain_goes_on_with_the_events_beside_a_version_with_no_share(jagrank, school, model):
    with serving(model) as server:
        server.post("/v1/models/split", json={"shares": {"2": 0, "3": 1}}).raise_for_status()
        found = json.loads(jagrank("retrain", model, school / "shown.csv", "--json")[1])
        assert (found["version"], found["promoted"]) == (4, True)
        eventually(lambda: server.get("/v1/models").json().get("shares") == {"2": 0, "4": 1})
    old, new = (Ranker.load(model, version=number) for number in (3, 4))
    events = len(pd.read_csv(school / "events.csv").query(f"time >= {START + 60 * 5_000}"))
    assert new.model.popularity.counts.sum() - old.model.popularity.counts.sum() > events
    assert new.report["recipe"] == old.report["recipe"]


def test_a_label_that_comes_after_training_counts_once_in_a_server_and_in_retrain(jagrank, school, model):
    def used(version, **store):
        with serving(model, version=version, **store) as server:
            return server.rank(user=row.user).json()["history"]["used"]

    shown = pd.read_csv(school / "shown.csv")
    row = shown[~shown.clicked].iloc[0]
    jagrank("import", school / "shown.csv", model, "--label=clicked", "--slate-col=slate")
    before = used(2)
    with closing(open_store(None, model)) as store:
        slate = next(x for x, _ in store.impressions() if (x.user, x.timestamp) == (row.user, row.time))
    with serving(model, version=2) as server:
        late = {"user": row.user, "item": row["item"], "impression": slate.id}
        server.post("/v1/events", json={"events": [late]}).raise_for_status()
    assert used(2) == before + 1
    jagrank("promote", model, 2)
    version = json.loads(jagrank("retrain", model, "--json")[1])["version"]
    assert used(version) == used(version, store=str(model / "empty.db")) == before + 1


def test_many_actions_that_follow_no_showing_are_an_event_log(jagrank, school, tmp_path):
    events, shown = (pd.read_csv(school / name) for name in ("events.csv", "shown.csv"))
    clicks = shown[shown.clicked].assign(action="read", time=shown.time + 1)
    stream = pd.concat([shown.assign(action="shown"), clicks, events])[["user", "item", "action", "time"]]
    stream.to_csv(log := tmp_path / "stream.csv", index=False)
    ranker = train(
        log, tmp_path, shown_action="shown", epochs=1, width=16, layers=1, max_history=16, progress=False
    )
    assert ranker.model.popularity.counts.sum() > 5_900
    assert (
        f"Stored {ranker.report['log']['unmatched_events']:,} events"
        in jagrank("import", log, tmp_path, "--shown-action=shown")[1]
    )


def test_an_event_log_that_cannot_be_joined_is_refused(school, tmp_path):
    events, shown = pd.read_csv(school / "events.csv"), school / "shown.csv"
    for wrong, cause in (
        (events.assign(item="x" + events.item), "shares no id"),
        (events.drop(columns="time"), "no times"),
    ):
        with pytest.raises(InputError, match=cause):
            train(shown, tmp_path, events=wrong, **FLAGS)
    with pytest.raises(InputError, match="goes beside an impression log"):
        train(events, tmp_path, events=events)
