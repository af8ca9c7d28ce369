"""Logs in three lengths: the first 85%, a further 5% of that, and the whole."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jagrank.service.commands.news import write_news
from jagrank.service.commands.shop import write_shop

from ..datasets import find

_FIRST_SHARE, _FURTHER = 0.85, 1.05


@dataclass(frozen=True)
class Logs:
    folder: Path  # with first.csv, further.csv and whole.csv
    further: pd.DataFrame
    new: pd.Series  # which of its rows the first log lacks
    flags: dict[str, object]  # for `jagrank train`
    item: str  # the column


def _cut(folder: Path, rows: pd.DataFrame, time: str, item: str, **flags: object) -> Logs:
    first, further = (rows[time] <= rows[time].quantile(x) for x in (_FIRST_SHARE, _FIRST_SHARE * _FURTHER))
    for name, part in ("first", rows[first]), ("further", rows[further]), ("whole", rows):
        part.to_csv(folder / f"{name}.csv", index=False)
    return Logs(folder, rows[further], ~first[further], flags, item)


def shop(folder: Path, quick: bool) -> Logs:
    log, items = write_shop(folder, 400 if quick else 2_000)
    return _cut(folder, pd.read_csv(log), "timestamp", "item", items=items)


def news(folder: Path, quick: bool) -> Logs:
    log, items, users = write_news(folder, *((300, 4) if quick else (700, 7)))
    columns = {"slate_col": "impression_id", "position_col": "position", "context": "device"}
    return _cut(
        folder, pd.read_csv(log), "timestamp", "item_id", label="clicked", items=items, users=users, **columns
    )


def movietweetings(folder: Path, _: bool) -> Logs | None:
    if not (path := find("movietweetings/ratings.dat")):
        return None
    rows = pd.read_csv(path, sep="::", names=["user", "item", "rating", "timestamp"], engine="python")
    return _cut(folder, rows, "timestamp", "item")


def kuairand(folder: Path, _: bool) -> Logs | None:
    if not (source := find("kuairand")):
        return None
    files = {"items": source / "videos.csv.gz", "users": source / "users.csv.gz"}
    columns = {"item_col": "video_id", "time_col": "time_ms", "context": "tab"}
    rows = pd.read_csv(source / "impressions.csv.gz")
    return _cut(folder, rows, "time_ms", "video_id", label="is_click", **files, **columns)


LOGS: dict[str, Callable[[Path, bool], Logs | None]] = {
    load.__name__: load for load in (shop, news, movietweetings, kuairand)
}
