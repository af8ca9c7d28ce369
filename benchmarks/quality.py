"""Ranking quality with default settings, and what each part is worth."""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

from jagrank.models.logs.items import read_items
from jagrank.models.logs.options import LogOptions, TextOptions
from jagrank.models.logs.reader import read_log
from jagrank.models.training.next_item.run import train
from jagrank.models.training.options import Part, TrainOptions

from . import Row
from .datasets import find


class Source(NamedTuple):
    log: str
    options: LogOptions = LogOptions()
    items: str | None = None
    item_text: TextOptions = TextOptions()
    training: TrainOptions = TrainOptions()


_BY_TIME = TrainOptions(split="time")
SOURCES = {
    "movielens-small": Source("ratings.csv", items="movies.csv"),
    "beauty": Source("events.csv.gz"),
    "lastfm": Source("events.csv.gz"),
    "movietweetings": Source(
        "ratings.dat",
        LogOptions(text=TextOptions("user,item,rating,time")),
        "movies.dat",
        TextOptions("item,title,genres"),
        _BY_TIME,
    ),
    "online-retail": Source(
        "online_retail.csv.gz", LogOptions(item_col="StockCode", time_col="InvoiceDate"), training=_BY_TIME
    ),
}
_SEEDS = (0, 1, 2)
_ABLATED = "movietweetings"


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    cases: dict[str, tuple[str, dict[str, Any]]] = {f"default/{name}": (name, {}) for name in SOURCES}
    # This log has times and item features, so every part is at work, and enough targets to show it.
    cases |= {f"without-{part}/{_ABLATED}": (_ABLATED, {"without": (part,)}) for part in get_args(Part)}
    cases |= {f"hstu/{name}": (name, {"arch": "hstu"}) for name in (_ABLATED, "lastfm")}
    # A core for each run gets through them sooner, and a run that has all cores can only be quicker.
    spawn, runs = multiprocessing.get_context("spawn"), {}
    with ProcessPoolExecutor(torch.get_num_threads(), spawn, torch.set_num_threads, (1,)) as pool:
        for case, (name, changes) in cases.items():
            if re.search(only, case) and (data := find(name)):
                options = replace(
                    SOURCES[name].training, device=str(device), epochs=1 if quick else None, **changes
                )
                seeds = _SEEDS[: 1 if quick else None]
                runs[case] = [pool.submit(_train, data, replace(options, seed=seed)) for seed in seeds]
        for case, pending in runs.items():
            found = [one.result() for one in pending]
            means = {key: np.mean([one[key] for one in found], 0).round(4).tolist() for key in found[0]}
            yield {"case": case} | means | {"ndcg@10_by_seed": [round(one["ndcg@10"], 4) for one in found]}


def _train(data: Path, options: TrainOptions) -> dict[str, Any]:
    source, started = SOURCES[data.name], time.perf_counter()
    log = read_log(data / source.log, source.options)
    items = read_items(data / source.items, source.item_text, "item") if source.items else None
    with tempfile.TemporaryDirectory() as folder:
        _, report = train(log, items, Path(folder), options)
    figures = {"seconds": time.perf_counter() - started, "best_epoch": report["best_epoch"]}
    figures["validation"] = max(entry.get("validation", 0) for entry in report["curve"])
    for metric in "hr@10", "ndcg@10":
        figures |= {
            metric: report["model"][metric],
            f"{metric}_interval": report["model"]["intervals"][metric],
        }
        figures |= {
            f"{baseline}_{metric}": report[baseline][metric] for baseline in ("cooccurrence", "popularity")
        }
    # Paired: the interval of the difference on the same targets.
    return figures | {
        f"lead_on_{b}": report[b]["model_lead"]["ndcg@10"] for b in ("cooccurrence", "popularity")
    }
