# ruff: noqa: F811
"""Context, a user file and trees in a version of events."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from jagrank.models import Ranker, RequestError, train
from tests.fixtures import built_once
from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401

FLAGS = {"context": "device", "epochs": 1, "max_history": 16, "progress": False}
START, SHELF = 1_735_689_600, 15


def build_market(folder):
    """A device picks two of four shelves, and a user's plan one of those. Version 1 gets both as noise."""
    random, users = np.random.default_rng(0), np.arange(1_200).repeat(3)
    devices, times = random.integers(2, size=len(users)), START + 60 * random.permutation(len(users))
    items = SHELF * (2 * devices + users % 2) + random.integers(SHELF, size=len(users))
    log = pd.DataFrame(
        {"user": users, "item": items, "device": np.array(["desk", "phone"])[devices], "time": times}
    )
    plans = pd.DataFrame({"user": range(1_210), "plan": ["free", "pro"] * 605})
    log.to_csv(folder / "events.csv", index=False)
    plans.to_csv(folder / "users.csv", index=False)
    log = log[log.time < log.time.quantile(0.85)]
    noise = (
        log.assign(device=random.permutation(log.device)),
        plans.assign(plan=random.permutation(plans.plan)),
    )
    train(noise[0], folder / "model", users=noise[1], **FLAGS)
    train(log, folder / "model", users=folder / "users.csv", **FLAGS)


@pytest.fixture
def market(tmp_path_factory, tmp_path):
    return shutil.copytree(built_once(tmp_path_factory, "market", build_market), tmp_path / "market")


def shelves(items):
    return {int(x["item"]) // SHELF for x in items}


def test_context_and_the_user_file_are_kept_only_where_they_gain(jagrank, market):
    noise, real = (Ranker.load(market / "model", version=number) for number in (1, 2))
    for name in "context", "users":
        assert real.report["parts"][name]["kept"] and not noise.report["parts"][name]["kept"]
    assert real.report["parts"]["trees"]["worth"] is not None
    assert noise.rank(["1"], user="7", context={"device": "phone"}) == noise.rank(["1"])
    with pytest.raises(RequestError, match="device"):
        real.rank(context={"colour": "red"})
    (lead,) = json.loads(jagrank("evaluate", market / "model", market / "events.csv", "--json")[1])[
        "differences"
    ]
    assert lead["ndcg@10"]["interval"][0] > 0.05


@pytest.mark.parametrize("history", [[], ["16"]])
def test_a_user_who_is_only_in_the_file_gets_their_shelf_for_each_device(market, history):
    ranker = Ranker.load(market / "model")
    for device, shelf in ("desk", 1), ("phone", 3):
        ranking = ranker.rank(history, user="1201", context={"device": device}, top_k=5)
        assert shelves(ranking.to_dict()["items"]) == {shelf}


def test_an_erased_users_row_no_longer_counts_in_a_server_a_ranker_or_a_retrained_version(jagrank, market):
    model = market / "model"
    with serving(model) as server:
        assert server.get("/v1/models/live").json()["context"].keys() == {"device"}
        assert shelves(server.rank(user="1201").json()["items"]) <= {1, 3}
        server.delete("/v1/users/1201/events").raise_for_status()
        assert server.rank(user="1201").json() == server.rank(user="nobody").json()
    assert Ranker.load(model).rank(user="1201") == Ranker.load(model).rank(user="nobody")

    with (market / "users.csv").open("a") as file:
        file.write("joined,pro\n")
    version = json.loads(
        jagrank("retrain", model, market / "events.csv", "--users", market / "users.csv", "--json")[1]
    )["version"]
    with Ranker.load(model, version=version, store=market / "empty.db") as ranker:
        assert ranker.rank(user="1201") == ranker.rank(user="nobody") != ranker.rank(user="joined")
        assert ranker.rank(user="joined") == ranker.rank(user="1203")
