"""`recommend` beside `Ranker.rank_all` on the same histories, and its memory at ten times the users."""

import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jagrank.models import Ranker
from jagrank.models.requests.rank import RANK
from jagrank.service.commands.shop import write_shop

from .. import Row
from ..impressions.commands import jagrank as in_its_own_process
from .commands import jagrank, small_model


def race(folder: Path, quick: bool) -> Iterator[Row]:
    model, out, users = small_model(folder), folder / "top.parquet", 50 if quick else 5_000
    rows = pd.read_csv(write_shop(folder, users // 5)[0])
    for name, copies in ("few", 5), ("many", 50):
        parts = (rows.assign(user=rows.user + f"-{copy}") for copy in range(copies))
        pd.concat(parts).to_csv(folder / f"{name}.csv", index=False)
    few, many = (
        in_its_own_process("recommend", model, folder / f"{x}.csv", out=out, device="cpu")
        for x in ("few", "many")
    )
    yield {"users": users, "peak_mb": few["peak_mb"], "ten_times_the_users_peak_mb": many["peak_mb"]}

    events = {user: own.drop(columns="user").to_dict("records") for user, own in rows.groupby("user")}
    with Ranker.load(model, device="cpu") as ranker:
        ranker.rank(next(iter(events.values())))
        started = time.perf_counter()
        requests = (RANK.parse({"history": history}) for _ in range(10) for history in events.values())
        lists = [[one.item for one in ranking.items] for ranking in ranker.rank_all(requests)]
        theirs = len(lists) / (time.perf_counter() - started)
    ours = 10 * users / jagrank("recommend", model, folder / "many.csv", out=out, device="cpu").seconds
    found = pd.read_parquet(out).groupby("user_id").item_id.agg(list)
    same = sum(found[f"{user}-0"] == items for user, items in zip(events, lists, strict=False)) / len(events)
    yield {
        "peer": "rank_all",
        "same_lists": same,
        "users_a_second": ours,
        "peer_rate": theirs,
        "speedup": ours / theirs,
    }
