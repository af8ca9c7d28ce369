"""What an event log beside the impressions is worth, as `jagrank evaluate` finds on the same slates."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from jagrank.service.commands.shop import ITEMS, shoppers

from .. import Row
from ..datasets import find
from . import commands
from .workloads import SLATE_COLUMNS, SLATE_KEYWORDS, Workload, split

_DAY, _START = 86_400, 1_704_067_200
_ORDER_DAYS, _SHOWN_DAYS, _JUDGED_DAYS = 365, 14, 3
_SHOWN_SHARE, _SLATE_SIZE = 0.15, 10
_LEARNED_SLATES, _JUDGED_SLATES = 400, 800


def from_other_people(case: str, work: Workload) -> Iterator[Row]:
    """A young site, with no item file, and a log of the same films from elsewhere."""
    if not (ratings := find("movielens-small/ratings.csv")):
        return
    rows, folder = pd.read_csv(work.whole), work.whole.parent / "young"
    folder.mkdir()
    rows = rows[rows.impression_id < _LEARNED_SLATES + _JUDGED_SLATES]
    whole, earlier, _ = split(rows, rows.impression_id >= _LEARNED_SLATES, folder)
    versions = {
        "impressions": (earlier, SLATE_KEYWORDS),
        "both": (earlier, SLATE_KEYWORDS | {"events": str(ratings)}),
    }
    yield from _compare(case, versions, whole, work.quick)


def from_orders(case: str, work: Workload) -> Iterator[Row]:
    orders, items = work.whole.with_name("orders.csv"), {"items": work.keywords["items"]}
    versions = {
        "orders": (orders, items),
        "impressions": (work.earlier, work.keywords),
        "both": (work.earlier, work.keywords | {"events": str(orders)}),
    }
    yield from _compare(case, versions, work.whole, work.quick)


def shop(folder: Path, quick: bool) -> Workload:
    """A year of orders, and then two weeks of slates. Half of a slate is of the chosen item's department."""
    random, orders, rows = np.random.default_rng(0), [], []
    ids, departments = (np.array([item[at] for item in ITEMS]) for at in (0, 2))
    launch = _START + _ORDER_DAYS * _DAY
    for user, events in enumerate(shoppers(100 if quick else 3_000)):
        items = list(dict.fromkeys(item for item, _, _ in events))
        late = random.binomial(len(items), _SHOWN_SHARE)
        times = np.append(
            random.integers(_START, launch, len(items) - late),
            launch + random.integers(_SHOWN_DAYS * _DAY, size=late),
        )
        for item, time in zip(items, np.sort(times).tolist(), strict=True):
            if time < launch:
                orders.append((f"shopper-{user}", item, "purchase", time))
                continue
            odds = np.where(departments == departments[ids == item], 7.0, 1.0) * (ids != item)
            others = random.choice(ids, _SLATE_SIZE - 1, replace=False, p=odds / odds.sum())
            slate = enumerate(random.permutation([item, *others]))
            rows += [(len(rows), f"shopper-{user}", x, time, place, int(x == item)) for place, x in slate]
    pd.DataFrame(orders, columns=["user_id", "item_id", "action", "timestamp"]).to_csv(
        folder / "orders.csv", index=False
    )
    pd.DataFrame(ITEMS, columns=["item_id", "name", "department", "style"]).to_csv(
        items := folder / "items.csv", index=False
    )
    shown = pd.DataFrame(rows, columns=SLATE_COLUMNS).sort_values("timestamp", kind="stable")
    parts = split(shown, shown.timestamp >= launch + (_SHOWN_DAYS - _JUDGED_DAYS) * _DAY, folder)
    return Workload(
        "shop", *parts, SLATE_KEYWORDS | {"items": str(items)}, 1, "style", ("department",), quick
    )


def _compare(
    case: str, versions: dict[str, tuple[Path, dict[str, str]]], log: Path, quick: bool
) -> Iterator[Row]:
    """versions: by name, a log and its keywords for training."""
    model, numbers = log.with_name("compared"), range(1, len(versions) + 1)
    for learned, keywords in versions.values():
        commands.train(learned, model, keywords, quick)
    figures = commands.evaluate(model, log, *(f"--version={number}" for number in numbers))
    for name, number in zip(versions, map(str, numbers), strict=True):
        worth = json.loads((model / number / "report.json").read_text()).get("signal_worth", {})
        found = {metric: figures[number][metric] for metric in ("slate_auc", "ndcg@10")}
        yield {"case": case, "peer": name} | found | {"network_worth": worth.get("network", 0)}
