"""A feed in a closed loop, where only what is ranked is shown and learned; and completing a basket."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from jagrank.models import Ranker, train
from jagrank.models.feed import Labelled, Shown, user_key
from jagrank.service.commands import news

from .. import Row
from ..datasets import find

ADVISED_SHARE = 0.1
_DAYS, _PAGE, _ON_OFFER = 3, 10, 300
_NEWS = {"label": "clicked", "slate_col": "impression_id", "position_col": "position", "context": "device"}


def closed_loop(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    """The simulated news site goes on for two days with new articles. A reader may click any number."""
    readers = 100 if quick else 800
    log, articles, _ = news.write_news(folder, readers, _DAYS)
    train(log, folder / "model", articles, split="none", progress=False, **_NEWS).close()
    for way in "none", "explore", "random":
        clicks = [_clicks_a_page(folder / "model", readers, way, seed) for seed in range(1 if quick else 3)]
        yield {
            "case": case,
            "exploring": way,
            "clicks_a_page": float(np.mean(clicks)),
            "by_seed": np.round(clicks, 3).tolist(),
        }


def _clicks_a_page(model: Path, readers: int, way: str, seed: int) -> float:
    random, ranker = np.random.default_rng([1, seed]), Ranker.load(model)
    articles, draws = news.publish(random, _DAYS + 2), np.random.default_rng(seed)
    likes = random.normal(0, 0.6, (readers, len(news.SECTION_NAMES)))
    moments, stored, total = news.moments_of(random, 4 * readers, 2) + _DAYS * 86_400, 0, 0.0
    for now in moments.tolist():
        newest, reader = int(articles.published.searchsorted(now, "right")), int(random.integers(readers))
        ranker.add_items([news.as_item(articles, n, f"new-{n}") for n in range(stored, newest)])
        offer, stored = [f"new-{n}" for n in range(max(0, newest - _ON_OFFER), newest)], newest
        asked = {"user": f"new-{reader}", "timestamp": now, "top_k": _PAGE, "context": {"device": "phone"}}
        page = [
            one.item
            for one in ranker.rank([], offer, explore=ADVISED_SHARE * (way == "explore"), **asked).items
        ]
        for place in draws.permutation(_PAGE)[: round(ADVISED_SHARE * _PAGE) * (way == "random")]:
            page[place] = draws.choice([item for item in offer if item not in page])
        shown = np.array([int(item.removeprefix("new-")) for item in page])
        pull = articles.quality[shown] + likes[reader, articles.topics[shown, 0] // 4]
        pull -= 1.5 * np.log1p((now - articles.published[shown]) / articles.lifetime[shown]) + 0.6 * np.log1p(
            np.arange(_PAGE)
        )
        chances, user = 1 / (1 + np.exp(1 - pull)), user_key(asked["user"])
        clicks = [
            Labelled(user, now, item, None, asked["context"])
            for item in compress(page, draws.random(_PAGE) < chances)
        ]
        ranker.counters.follow([Shown(user, now, page, asked["context"]), *clicks])
        total += chances.sum()
    return total / len(moments)


def baskets(case: str, folder: Path, quick: bool) -> Iterator[Row]:
    """One product of each later basket is hidden, and is to be found from up to five of the others."""
    if not (path := find("online-retail/online_retail.csv.gz")):
        return
    rows = pd.read_csv(path, dtype={"StockCode": str, "InvoiceNo": str}).query("Quantity > 0")
    rows = rows[["InvoiceNo", "StockCode", "InvoiceDate"]].drop_duplicates(["InvoiceNo", "StockCode"])[
        -6_000 if quick else -120_000 :
    ]
    earlier, later = rows[: len(rows) * 9 // 10], rows[len(rows) * 9 // 10 :]
    flags = {
        "user_col": "InvoiceNo",
        "item_col": "StockCode",
        "time_col": "InvoiceDate",
        "epochs": 1 if quick else None,
    }
    having = pd.crosstab(earlier.InvoiceNo, earlier.StockCode).astype("f4")
    together, random, hits = having.T @ having, np.random.default_rng(0), defaultdict(list)
    cosines = together / np.sqrt(np.outer(*[np.diag(together)] * 2))
    with train(earlier, folder, split="none", progress=False, **flags) as ranker:
        for _, own in later.groupby("InvoiceNo"):
            if len(products := [x for x in own.StockCode if x in cosines.index]) < 2:
                continue
            for _ in range(4):
                hidden, *basket = random.permutation(products)[:6].tolist()
                hits["jagrank"].append(
                    hidden in [one.item for one in ranker.rank(basket, exclude_seen=True).items]
                )
                hits["co-occurrence"].append(
                    hidden in cosines[basket].sum(axis=1).drop(basket).nlargest(10).index
                )
    for name, own in hits.items():
        yield {"case": case, "model": name, "hr@10": float(np.mean(own)), "cases": len(own)}
