"""Judged lists, amounts and a simulated search, beside a LightGBM that is tuned on the same columns."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from jagrank.models import train
from jagrank.models.logs.options import LogOptions
from jagrank.models.logs.reader import read_log
from jagrank.models.tasks.choosing import evaluate
from jagrank.models.training.measures import ndcg_by_amount
from jagrank.service.commands.shop_search import COLUMNS, SearchShop, chance_of_being_seen, write_search_log
from jagrank.service.wire.bodies import parse_json

from .. import Row
from ..datasets import find
from ..serving import in_process
from ..serving.released import race

_KUAIRAND_CUT_MS = 1_651_334_400_000
_GRID = [
    {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": fraction}
    for leaves, least, fraction in product((7, 31), (20, 200), (0.5, 1.0))
]


def _tuned(
    objective: dict[str, object], rows: lightgbm.Dataset, held_out: lightgbm.Dataset
) -> lightgbm.Booster:
    """The best of the grid on the held-out rows, each stopped early."""
    settings = objective | {"learning_rate": 0.05, "verbosity": -1, "feature_pre_filter": False}
    stop = lightgbm.early_stopping(50, verbose=False)
    boosters = [lightgbm.train(settings | own, rows, 1_000, [held_out], callbacks=[stop]) for own in _GRID]
    sign = -1 if objective["metric"] == "ndcg" else 1
    return min(boosters, key=lambda booster: sign * next(iter(booster.best_score["valid_0"].values())))


def _lambdarank(
    parts: Sequence[pd.DataFrame], columns: list[str], label: str, slate: str
) -> lightgbm.Booster:
    rows, held_out = (
        lightgbm.Dataset(x[columns], x[label], group=x.groupby(slate, sort=False).size()) for x in parts
    )
    return _tuned(
        {"objective": "lambdarank", "metric": "ndcg", "eval_at": [10], "label_gain": [0, 1, 2]},
        rows,
        held_out,
    )


def judged_lists(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    if not (data := find("mq2008")):
        return
    *learned, test = (pd.read_csv(data / f"{part}.csv.gz") for part in ("train", "validation", "test"))
    columns, slates = [f"f{n}" for n in range(1, 47)], pd.factorize(test.query_id)[0]
    flags = {"user_col": "none", "slate_col": "query_id", "value": "relevance", "features": columns}
    with train(pd.concat(learned), folder, split="none", progress=False, **flags) as ranker:
        ours = []
        for _, own in test.groupby("query_id", sort=False):
            ranked = ranker.rank([], list(own.item_id), features=own[columns].to_dict("list")).items
            ours += own.item_id.map({one.item: one.score for one in ranked}).tolist()
    theirs = _lambdarank(learned, columns, "relevance", "query_id").predict(test[columns])
    for name, scores in ("jagrank", np.array(ours)), ("lightgbm", theirs):
        yield {
            "case": case,
            "model": name,
            "ndcg@10": ndcg_by_amount(scores, test.relevance.to_numpy(), slates),
        }


def watch_time(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    """LightGBM also gets each user's and each video's mean as of each row."""
    if not (data := find("kuairand")):
        return
    log, value = pd.read_csv(data / "watch-time.csv.gz")[:: 20 if quick else 1], "play_time_ms"
    files, earlier = (
        {"items": data / "videos.csv.gz", "users": data / "users.csv.gz"},
        log.time_ms < _KUAIRAND_CUT_MS,
    )
    with train(
        log[earlier], folder, value=value, context="tab", split="none", progress=False, **files
    ) as ranker:
        later = read_log(log, LogOptions.of(value=value, context="tab"))
        ours = evaluate([ranker], later, None, lambda *_: None)["versions"]["1"]
    yield {"case": case, "model": "jagrank", "rmse": ours["rmse"], "calibration": ours["calibration"]}

    table = log[["user_id", "video_id", "tab"]].copy()
    for keys in ["user_id"], ["video_id"], ["user_id", "tab"], ["video_id", "tab"]:
        by_moment = log.groupby([*keys, "time_ms"])[value].agg(["sum", "count"])
        before = log[[*keys, "time_ms"]].join(
            by_moment.groupby(keys).cumsum() - by_moment, on=[*keys, "time_ms"]
        )
        table["_".join(["rows", *keys])], table["_".join(["mean", *keys])] = (
            before["count"],
            before["sum"] / before["count"],
        )
    for key, file in zip(("video_id", "user_id"), files.values(), strict=True):
        table = table.join(pd.read_csv(file, index_col=key), on=key).drop(columns=key)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    fitted = log.time_ms < log.time_ms[earlier].quantile(0.85)
    rows, held_out = (lightgbm.Dataset(table[x], log[value][x]) for x in (fitted, earlier & ~fitted))
    boosters = (
        _tuned({"objective": "tweedie", "tweedie_variance_power": p, "metric": "rmse"}, rows, held_out)
        for p in (1.1, 1.5)
    )
    predicted = min(boosters, key=lambda x: x.best_score["valid_0"]["rmse"]).predict(table[~earlier])
    truth = log[value][~earlier]
    figures = {
        "rmse": ((predicted - truth) ** 2).mean() ** 0.5,
        "calibration": predicted.mean() / truth.mean(),
    }
    yield {"case": case, "model": "lightgbm"} | figures


def negative_weight(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    if not (data := find("kuairand")):
        return
    log = pd.read_csv(data / "watch-time.csv.gz")[: 20_000 if quick else 95_000]
    flags = {"label": "is_click,is_hate", "context": "tab", "items": data / "videos.csv.gz", "split": "none"}
    with train(log, folder, progress=False, **flags) as ranker:
        for weight in 0, -100:
            asked = {"context": {"tab": 1}, "weights": {"is_click": 1, "is_hate": weight}}
            tops = [
                one.actions
                for user in log.user_id.unique()[:200]
                for one in ranker.rank(user=user, **asked).items
            ]
            yield {"case": case, "weight_of_hate": weight} | pd.DataFrame(tops).mean().to_dict()


def _for_lightgbm(rows: pd.DataFrame, shop: SearchShop, past: pd.DataFrame) -> pd.DataFrame:
    """The request's features, the words that the query and the title share, and click rates in the `past`."""
    products = rows.item_id.str.removeprefix("product-").astype(int)
    pairs = [
        (set(query.split()), set(shop.titles[at].lower().split()))
        for query, at in zip(rows["query"], products, strict=True)
    ]
    table = rows[COLUMNS["features"].split(",")].assign(
        shipping=pd.Categorical(rows.shipping, ["free", "standard", "slow"]),
        shared=[len(asked & title) for asked, title in pairs],
        missed=[len(asked - title) for asked, title in pairs],
        brand=pd.Categorical(shop.brands[products], np.unique(shop.brands)),
    )
    for keys in ["item_id"], ["query", "item_id"], ["user_id"]:
        table["_".join(keys)] = rows[keys].join(past.groupby(keys).clicked.mean(), on=keys).clicked
    return table


def search(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    """On fresh searches, by the simulation's own chances of a click and a purchase."""
    shoppers, searches = (50, 300) if quick else (1_000, 10_000)
    log, products = write_search_log(folder, shop := SearchShop(shoppers), shoppers, searches)
    rows, cuts = pd.read_csv(log), 16 * (searches * np.array([0.4, 0.85])).astype(int)
    past, *parts = rows[: cuts[0]], rows[cuts[0] : cuts[1]], rows[cuts[1] :]
    tables = [_for_lightgbm(x, shop, past).assign(clicked=x.clicked, slate=x.search_id) for x in parts]
    booster = _lambdarank(tables, list(tables[0].columns[:-2]), "clicked", "slate")
    ranker, known, found = (
        train(log, folder / "model", products, split="none", progress=False, **COLUMNS),
        set(rows["query"]),
        [],
    )
    for number in range(searches // 5):
        wish, query, items, features = shop.search()
        ids, user = [f"product-{item}" for item in items], f"shopper-{number % shoppers}"
        asked = pd.DataFrame(features).assign(item_id=ids, query=query, user_id=user)
        orders = {
            "engine": np.arange(len(ids)),
            "lightgbm": np.argsort(-booster.predict(_for_lightgbm(asked, shop, past))),
        }
        for name, weights in ("jagrank", None), ("jagrank by value", {"revenue": 1}):
            ranked = ranker.rank([], ids, user=user, search=query, features=features, weights=weights).items
            orders[name] = [ids.index(one.item) for one in ranked]
        click, purchase = shop.chances(number % shoppers, wish, items, features)
        for name, order in orders.items():
            clicks = chance_of_being_seen(len(ids)) * click[order]
            found.append(
                (name, query not in known, clicks.sum(), clicks @ (purchase * features["price"])[order])
            )
    results = pd.DataFrame(found, columns=["order", "is_new", "clicks", "revenue"])
    for name, own in results.groupby("order"):
        means = {
            "clicks": own.clicks.mean(),
            "on_new_queries": own.clicks[own.is_new].mean(),
            "revenue": own.revenue.mean(),
        }
        yield {"case": case, "order": name} | means

    plain = train(
        log,
        folder / "plain",
        products,
        split="none",
        progress=False,
        **COLUMNS | {"features": None, "search_col": None},
    )
    bare, whole = [], []
    for number in range(200):
        some = rows[100 * (number % 40) :][:200].drop_duplicates("item_id")[:100]
        body = {"user": some.user_id.iloc[0], "candidates": list(some.item_id)}
        fields = {
            "search": some["query"].iloc[0],
            "features": some[COLUMNS["features"].split(",")].to_dict("list"),
        }
        bare.append(json.dumps(body).encode())
        whole.append(json.dumps(body | fields).encode())
    rate = partial(in_process.rate, parse_json=parse_json)  # the server's
    turns = partial(rate, ranker, whole), partial(rate, plain, bare)
    yield {"case": case, "peer": "no query or features"} | race(*turns, 0 if quick else 10)
