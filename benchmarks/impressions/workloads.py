"""An impression log cut in two by time: as files for jagrank, and as arrays for the peers."""

import gzip
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from jagrank.service.commands.news import write_news

from ..datasets import find

NEWS_KEYWORDS = {
    "label": "clicked",
    "context": "device",
    "slate_col": "impression_id",
    "position_col": "position",
    "user_col": "user_id",
    "item_col": "item_id",
    "time_col": "timestamp",
}
_KUAIRAND_KEYWORDS = {
    "label": "is_click,long_view,is_like",
    "context": "tab",
    "user_col": "user_id",
    "item_col": "video_id",
    "time_col": "time_ms",
}
_KUAIRAND_CUT_MS = 1_651_334_400_000
SLATE_COLUMNS = "impression_id", "user_id", "item_id", "timestamp", "position", "clicked"
_RANKLENS_CUT = 1_636_994_605
SLATE_KEYWORDS = {key: value for key, value in NEWS_KEYWORDS.items() if key != "context"}


@dataclass(frozen=True)
class Workload:
    """Both logs are CSV in time order, with a slate's rows together and in page order."""

    name: str
    whole: Path
    earlier: Path
    later: Path
    keywords: dict[str, str]  # for `jagrank.models.train`, with the paths `items` and `users`
    per_second: int  # ticks of the time column
    tags: str  # the item file's column of lists
    groups: tuple[str, ...]  # its other columns that are worth counting by
    quick: bool

    @property
    def labels(self) -> list[str]:
        return self.keywords["label"].split(",")

    @property
    def slated(self) -> bool:
        return "slate_col" in self.keywords

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Both parts: user, item, time in seconds, context, slate, position, later, and the labels."""
        parts = [pd.read_csv(path).assign(later=path == self.later) for path in (self.earlier, self.later)]
        names = {column: key.removesuffix("_col") for key, column in self.keywords.items() if key != "label"}
        rows = pd.concat(parts, ignore_index=True).rename(columns=names)
        rows["time"] /= self.per_second
        rows["context"] = rows.get("context", "")
        return rows if self.slated else rows.assign(slate=np.arange(len(rows)), position=0)

    @cached_property
    def cut(self) -> int:
        """How many of `rows` are of the earlier part."""
        return int((~self.rows.later).sum())


def news(folder: Path, quick: bool) -> Workload:
    """The last two days of seven are the later part."""
    log, articles, readers = write_news(folder, readers=30) if quick else write_news(folder)
    rows = pd.read_csv(log)
    parts = split(rows, rows.timestamp >= (rows.timestamp.min() // 86_400 + 5) * 86_400, folder)
    keywords = NEWS_KEYWORDS | {"items": str(articles), "users": str(readers)}
    return Workload("news", *parts, keywords, 1, "topics", ("section",), quick)


def kuairand(folder: Path, quick: bool) -> Workload | None:
    """None, with a note on standard error, if the log is absent."""
    if not (source := find("kuairand")):
        return None
    rows = pd.read_csv(source / "impressions.csv.gz").sort_values("time_ms", kind="stable")
    rows = rows[rows.user_id % 40 == 0] if quick else rows
    parts = split(rows, rows.time_ms >= _KUAIRAND_CUT_MS, folder)
    files = {"items": str(source / "videos.csv.gz"), "users": str(source / "users.csv.gz")}
    return Workload("kuairand", *parts, _KUAIRAND_KEYWORDS | files, 1_000, "tag", ("author_id",), quick)


def ranklens(folder: Path, quick: bool) -> Workload | None:
    if not (source := find("ranklens/events.jsonl.gz")):
        return None
    rows, films = ranklens_tables(source)
    rows = rows[rows.impression_id % 40 == 0] if quick else rows
    films.to_csv(items := folder / "films.csv", index=False)
    parts = split(rows, rows.timestamp >= _RANKLENS_CUT, folder)
    return Workload(
        "ranklens", *parts, SLATE_KEYWORDS | {"items": str(items)}, 1, "genres", ("director",), quick
    )


def ranklens_tables(source: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each film shown, with the slates numbered in time order; and a row for each film."""
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        events = list(map(json.loads, lines))
    clicks = {(x["ranking"], x["item"]) for x in events if x["event"] == "interaction"}
    slates = sorted((x for x in events if x["event"] == "ranking"), key=lambda x: int(x["timestamp"]))
    rows = [
        (
            number,
            x["user"],
            shown["id"],
            int(x["timestamp"]) // 1000,
            place,
            int((x["id"], shown["id"]) in clicks),
        )
        for number, x in enumerate(slates)
        for place, shown in enumerate(x["items"])
    ]
    films = pd.DataFrame(
        {"item_id": x["item"]} | {field["name"]: field["value"] for field in x["fields"]}
        for x in events
        if x["event"] == "item"
    )
    films = films.drop_duplicates("item_id", keep="last").map(
        lambda x: "|".join(x) if isinstance(x, list) else x
    )
    return pd.DataFrame(rows, columns=SLATE_COLUMNS), films


def split(rows: pd.DataFrame, later: pd.Series, folder: Path) -> list[Path]:
    paths = [folder / f"{name}.csv" for name in ("whole", "earlier", "later")]
    for path, part in zip(paths, (rows, rows[~later], rows[later]), strict=True):
        part.to_csv(path, index=False)
    return paths
