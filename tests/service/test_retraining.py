# ruff: noqa: F811
"""`retrain` and `evaluate`, for both kinds of version."""

import json
import re
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jagrank.models import Ranker, train
from jagrank.models.disk import Lock
from jagrank.models.requests.rank import RANK
from jagrank.models.storage.versions import versions_in
from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pin
from jagrank.models.stores.store import Event
from jagrank.models.tasks.later import read_features
from jagrank.models.tasks.outcomes.grown_layout import grown_layout
from jagrank.models.training import retraining
from jagrank.models.training.items import Items
from jagrank.service import Client
from jagrank.service.commands.shop import write_shop
from jagrank.service.engine.follower import Follower
from tests.fixtures import NEWS_FLAGS, built_once
from tests.servers import eventually, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.stores import pins_of


def cut(rows, folder):
    """first.csv has 70% of the time, new.csv the next 20%, and further.csv both."""
    first, further = (rows.timestamp <= rows.timestamp.quantile(share) for share in (0.7, 0.9))
    for name, part in (
        ("first", first),
        ("new", further & ~first),
        ("further", further),
        ("whole", first | True),
    ):
        rows[part].to_csv(folder / f"{name}.csv", index=False)
    return rows[first]


def build_shop(folder):
    log, items = write_shop(folder, users=400)
    rows = pd.read_csv(log).rename(columns={"user": "who"})
    rows = rows[(rows.item != "pro-tent-red") | (rows.timestamp > rows.timestamp.quantile(0.75))]
    cut(rows, folder)
    catalogue = pd.read_csv(items)
    catalogue[catalogue.item != "pro-tent-red"].to_csv(items, index=False)
    first, flags = (
        pd.read_csv(folder / "first.csv"),
        {"user_col": "who", "max_history": 32, "progress": False},
    )
    train(first[:: len(first) // 400], folder / "model", items, epochs=1, **flags)
    train(folder / "first.csv", folder / "model", items, epochs=4, **flags)
    catalogue.to_csv(items, index=False)


def build_news(folder, news):
    first = cut(pd.read_csv(news / "impressions.csv"), folder)
    articles, items = pd.read_csv(news / "articles.csv"), folder / "items.csv"
    articles[articles.iloc[:, 0].isin(first.item_id)].to_csv(items, index=False)
    flags = NEWS_FLAGS | {"users": news / "readers.csv", "progress": False}
    train(first[: len(first) // 30], folder / "model", items, epochs=1, **flags)
    train(folder / "first.csv", folder / "model", items, **flags)
    articles.to_csv(items, index=False)


@pytest.fixture(params=["shop", "news"])
def site(request, tmp_path_factory, tmp_path):
    """Version 1 is poor. Version 2 has learned first.csv, and the item file has grown since."""
    if request.param == "shop":
        logs, item, flags = (
            built_once(tmp_path_factory, "cut-shop", build_shop),
            "item",
            ["--user-col", "who"],
        )
    else:
        news = request.getfixturevalue("news")
        logs, item = (
            built_once(tmp_path_factory, "cut-news", lambda folder: build_news(folder, news)),
            "item_id",
        )
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in NEWS_FLAGS.items()]
    model = shutil.copytree(logs / "model", tmp_path / "model")
    return SimpleNamespace(kind=request.param, logs=logs, model=model, item=item, flags=flags)


def run(jagrank, *arguments):
    code, output = jagrank(*arguments, "--json")
    assert code in (0, 3), code
    return {"code": code} | json.loads(output)


def pinned(model):
    with pins_of(model) as pins:
        return pins.read().version


def test_evaluate_tells_a_poor_version_from_a_good_one_and_none_from_itself(jagrank, site):
    whole = site.logs / "whole.csv"
    found = run(jagrank, "evaluate", site.model, whole)
    (lead,) = found["differences"]
    assert (lead["version"], lead["against"]) == (2, 1)
    assert lead["ndcg@10"]["interval"][0] > 0
    figures = [found["versions"][version]["ndcg@10"] for version in "12"]
    assert lead["ndcg@10"]["difference"] == pytest.approx(figures[1] - figures[0])
    assert found["after"] == pd.read_csv(site.logs / "first.csv").timestamp.max()
    (same,) = run(jagrank, "evaluate", site.model, whole, "--version", 2, "--version", 2)["differences"]
    assert same["ndcg@10"] == {"difference": 0, "interval": [0, 0]}
    assert "nothing to predict" in jagrank("evaluate", site.model, site.logs / "first.csv")[0]


def test_retrain_takes_in_what_is_new_once(jagrank, site, tmp_path):
    assert run(jagrank, "retrain", site.model)["version"] is None
    found = run(jagrank, "retrain", site.model, site.logs / "further.csv")
    assert (found["code"], found["version"], found["promoted"], pinned(site.model)) == (0, 3, True, 3)
    assert "continues version 2" in jagrank("report", site.model, "--html", tmp_path / "report.html")[1]
    assert "nothing is new" in jagrank("retrain", site.model, site.logs / "further.csv")[1]
    assert versions_in(site.model) == [1, 2, 3]

    old, new = (Ranker.load(site.model, version=version) for version in (2, 3))
    assert new.settings == old.settings
    added = set(new.model.vocabulary.ids.tolist()) - set(old.model.vocabulary.ids.tolist())
    (item,) = new.rank([], [min(added)]).items
    assert item.name and item.score is not None
    lead = run(jagrank, "evaluate", site.model, site.logs / "whole.csv")["differences"][0]["ndcg@10"]
    assert lead["interval"][1] > 0 and lead["difference"] > -0.01


def test_the_store_or_the_new_rows_alone_give_the_counts_of_the_whole_log(jagrank, site):
    jagrank("import", site.logs / "further.csv", site.model, *site.flags)
    rows, models = pd.read_csv(site.logs / "further.csv"), []
    rows = (rows[rows.clicked == 1] if site.kind == "news" else rows)[site.item].value_counts().sort_index()
    for log in [site.logs / "new.csv"], []:
        jagrank("promote", site.model, 2)
        model = Ranker.load(site.model, version=run(jagrank, "retrain", site.model, *log)["version"]).model
        counts = model.popularity.counts[np.argsort(model.vocabulary.ids.tolist())]
        assert counts[counts > 0].tolist() == rows.tolist()
        models.append(model)
    if site.kind == "news":
        from_file, from_store = (
            np.sort(x.stages.counters.snapshot["shared.rows"][:, 1:].sum(1)) for x in models
        )
        assert from_file == pytest.approx(from_store)


@pytest.mark.parametrize("site", ["news"], indirect=True)
def test_retrained_counters_hold_what_a_server_had_counted(jagrank, site):
    def signals(version):
        with (
            closing(open_store(None, site.model)) as store,
            Ranker.load(site.model, version=version) as ranker,
        ):
            Follower(ranker.following, store).catch_up()
            known = Ranker.load(site.model, version=2).model.vocabulary.ids.tolist()
            request = RANK.parse({"user": user, "candidates": known})
            own = [name.split(":")[0] in ("item", "repeats", "coclicks") for name in ranker.counters.names]
            return ranker.resolve(request).query.visitor.signals[:, own]

    user, item, moment = pd.read_csv(site.logs / "new.csv").loc[0, ["user_id", "item_id", "timestamp"]]
    jagrank("import", site.logs / "further.csv", site.model, *site.flags)
    with closing(open_store(None, site.model)) as store:
        store.append([(user, Event(item, None, moment + 1.0))], counted=True)
    assert signals(run(jagrank, "retrain", site.model)["version"]) == pytest.approx(signals(2), abs=1e-4)


@pytest.mark.parametrize("site", ["news"], indirect=True)
@pytest.mark.parametrize("source", ["store", "log"])
def test_retraining_forgets_an_erased_user_and_counts_what_they_do_next(jagrank, site, source, tmp_path):
    def as_seen_by(ranker):
        found = [ranker.rank(user=user, candidates=["article-1", "article-2"]) for user in (gone, "nobody")]
        assert found[0] == found[1]
        return ranker.rank(user=back).history.used

    rows = pd.read_csv(site.logs / "further.csv")
    gone, back = rows[rows.clicked == 1].user_id.value_counts().index[:2]
    jagrank("import", site.logs / "further.csv", site.model, *site.flags)
    with closing(open_store(None, site.model)) as store:
        for user in gone, back:
            store.erase(user)
    click = rows.iloc[[-1]].assign(impression_id="back", user_id=back, clicked=1, timestamp=time.time() + 1)
    others = [
        click.assign(impression_id=f"other-{n}", user_id=f"other-{n}") for n in range(20)
    ]  # so it is no stray
    pd.concat([rows, click, *others]).to_csv(log := tmp_path / "log.csv", index=False)
    eventually(lambda: time.time() > click.timestamp.item())
    jagrank("import", log, site.model, *site.flags)

    found = run(jagrank, "retrain", site.model, *([log] if source == "log" else []))
    with Ranker.load(site.model, version=found["version"], store=tmp_path / "empty.db") as by_itself:
        assert as_seen_by(by_itself) == 1
    with Ranker.load(site.model, version=found["version"]) as with_the_store:
        assert as_seen_by(with_the_store) == 1
    with serving(site.model, version=found["version"]) as server, Client(server.url) as client:
        assert as_seen_by(client) == 1


def test_new_items_get_the_tags_and_features_of_their_like(news):
    def grown(rows):
        file = read_features("item", rows, {}, "item_id", ids)
        return grown_layout(model.stages.counters.layout, Items.of(ids, file, True), file, None, {}).fixed

    model, articles = Ranker.load(news / "model").model, pd.read_csv(news / "articles.csv")
    ids, id_column = model.vocabulary.ids.tolist(), articles.columns[0]
    twin = articles[articles[id_column] == ids[7]].assign(**{id_column: "twin"})
    strangers = pd.concat([twin.assign(**{id_column: f"z{n}", "section": "a new one"}) for n in (1, 2)])
    fixed = grown(pd.concat([articles, twin, strangers]))
    old, new, stranger = (
        set(fixed.tags[slice(*fixed.tag_offsets[at : at + 2])]) for at in (7, len(ids), len(ids) + 1)
    )
    assert old == new and stranger - old == {len(model.stages.counters.layout.fixed.tag_columns)}
    assert fixed.item_features[len(ids)] == pytest.approx(fixed.item_features[7])


def test_damaged_data_is_refused_and_never_served(jagrank, site, tmp_path):
    rows = pd.read_csv(site.logs / "new.csv")
    ids, random = rows[site.item].unique(), np.random.default_rng(0)
    damages = [{site.item: random.permutation(rows[site.item])}]
    if site.kind == "news":
        damages.append({"clicked": 1 - rows.clicked})
    else:
        damages.append({"item": rows.item.map(dict(zip(ids, random.permutation(ids), strict=True)))})
    older_half = rows.timestamp < rows.timestamp.median()
    damages.append({site.item: rows[site.item].mask(older_half, damages[0][site.item])})
    for version, damage in enumerate(damages, 3):
        rows.assign(**damage).to_csv(tmp_path / "damaged.csv", index=False)
        found = run(jagrank, "retrain", site.model, tmp_path / "damaged.csv")
        assert (found["code"], found["version"], found["promoted"]) == (3, version, False)
    with serving(site.model) as server:
        assert server.rank().json()["model_version"] == 2
        assert server.post("/v1/models/load", json={"version": "latest"}).json()["model_version"] == 2


@pytest.mark.parametrize("site", ["news"], indirect=True)
def test_the_manuals_commands(jagrank, site, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "releases.md").read_text()
    monkeypatch.chdir(tmp_path)
    shutil.copy(site.logs / "whole.csv", "events.csv")
    jagrank("import", site.logs / "further.csv", "model", *site.flags)
    night, *others = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    with serving(site.model) as server:
        for block in night, *others:
            for program, *words in map(shlex.split, block.splitlines()):
                if program == "curl":
                    server.post(words[0].partition("/")[2], json=json.loads(words[2])).raise_for_status()
                else:
                    assert jagrank(*words)[0] == 0, words
            eventually(
                lambda block=block: server.rank().json()["model_version"] == (3 if block is night else 2)
            )


def test_a_released_version_can_be_retrained(jagrank, tmp_path):
    model = shutil.copytree(Path(__file__).parents[1] / "formats" / "4c5d73c" / "hstu", tmp_path / "model")
    old = Ranker.load(model)
    ids, start = old.model.vocabulary.ids.tolist(), old.report["log"]["last"] + 1
    with closing(open_store(None, model)) as store:
        store.append([(f"u{n % 20}", Event([*ids, "new"][-n % 9 - 9], None, start + n)) for n in range(200)])
    new = Ranker.load(model, version=run(jagrank, "retrain", model)["version"])
    assert new.model.vocabulary.ids.tolist() == [*ids, "new"]


@pytest.mark.parametrize("site", ["shop"], indirect=True)
class TestOnce:
    def test_a_version_that_learned_badly_is_refused(self, jagrank, site, monkeypatch):
        monkeypatch.setattr("jagrank.models.training.sequences.update._RATES", (100.0,))
        found = run(jagrank, "retrain", site.model, site.logs / "new.csv")
        assert (found["code"], "is worse" in found["reason"], pinned(site.model)) == (3, True, None)

    def test_an_interruption_or_a_rollback_meanwhile_leaves_the_pin_alone(self, jagrank, site, monkeypatch):
        def interrupt(*_):
            raise KeyboardInterrupt

        def roll_back(*arguments):
            with pins_of(site.model) as pins:
                pins.set(Pin(1))
            return add(*arguments)

        add = retraining.add_version
        monkeypatch.setattr(retraining, "add_version", interrupt)
        assert jagrank("retrain", site.model, site.logs / "new.csv")[0] not in (0, 3)
        assert (versions_in(site.model), [*site.model.glob(".jagrank-scratch-*")]) == ([1, 2], [])
        monkeypatch.setattr(retraining, "add_version", roll_back)
        assert "the pin changed" in jagrank("retrain", site.model, site.logs / "new.csv")[0]
        assert pinned(site.model) == 1

    def test_a_second_run_waits_and_a_split_is_left_running(self, jagrank, site):
        with ThreadPoolExecutor(1) as pool, pins_of(site.model) as pins:
            with Lock(site.model / ".retraining"):
                second = pool.submit(jagrank, "retrain", site.model)
                with pytest.raises(TimeoutError):
                    second.result(0.5)
                pins.set(Pin.splitting({1: 0.5, 2: 0.5}, None))
            assert "a split is running" in second.result()[0]

    def test_with_no_pin_it_continues_the_version_that_is_served(self, jagrank, site):
        with serving(site.model) as server:
            shutil.copytree(site.model / "1", site.model / "3")  # as `train` would add a poor one
            with serving(site.model):
                assert "servers run versions 2, 3" in jagrank("retrain", site.model, site.logs / "new.csv")[0]
            found = run(jagrank, "retrain", site.model, site.logs / "further.csv")
            assert (found["parent"], found["version"], found["promoted"]) == (2, 4, True)
            eventually(lambda: server.rank().json()["model_version"] == 4)

    def test_the_neighbours_are_those_of_the_whole_log(self, jagrank, site):
        def strengths(ranker):
            ids, table = (
                np.array(ranker.model.vocabulary.ids.tolist()),
                ranker.model.stages.retriever.neighbours,
            )
            return pd.Series(table.strengths, [ids.repeat(np.diff(table.offsets)), ids[table.rows]])

        run(jagrank, "retrain", site.model, site.logs / "further.csv")
        afresh = train(
            site.logs / "further.csv", site.model, user_col="who", epochs=1, split="none", progress=False
        )
        errors = strengths(Ranker.load(site.model, version=3)).sub(strengths(afresh), fill_value=0).abs()
        assert errors.sum() < 0.02 * strengths(afresh).sum()

    def test_train_says_what_it_drops(self, site, capfd):
        train(site.logs / "new.csv", site.model, user_col="who", epochs=1, split="none", progress=False)
        assert (
            f"version 2 had --items ({site.logs / 'items.csv'}), --max-history 32, which"
            in capfd.readouterr().err
        )

    def test_a_log_with_no_times_is_new_past_the_rows_that_were_learned(self, jagrank, site, tmp_path):
        rows, log = (
            pd.read_csv(site.logs / "whole.csv").sort_values("timestamp")[["who", "item"]],
            tmp_path / "log.csv",
        )
        train(rows[:3_000], site.model, user_col="who", epochs=1, split="none", progress=False)
        rows[1:].to_csv(log, index=False)
        assert "must begin with the 3,000 events" in jagrank("retrain", site.model, log)[0]
        rows[:4_000].to_csv(log, index=False)
        with closing(open_store(None, site.model)) as store:
            store.erase(erased := rows.who[3_000:4_000].mode()[0])
        assert run(jagrank, "retrain", site.model, log)["report"]["retrained"]["new"] == sum(
            rows.who[3_000:4_000] != erased
        )
