"""Ranking quality with default settings, and what each part is worth."""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

from jagrank.models.logs.items import read_items
from jagrank.models.logs.options import LogOptions, TextOptions
from jagrank.models.logs.reader import read_log
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.options import Part, TrainOptions

from . import Row
from .datasets import TEXT_MODEL, find


class Source(NamedTuple):
    log: str  # among the public logs
    options: LogOptions = LogOptions()
    items: str | None = None
    item_text: TextOptions = TextOptions()
    training: TrainOptions = TrainOptions()


_BY_TIME = TrainOptions(split="time")
# Published figures count every rating as an event.
SOURCES = {
    "movielens-small": Source("movielens-small/ratings.csv", LogOptions(dislikes="none"), items="movies.csv"),
    "beauty": Source("beauty/events.csv.gz"),
    "lastfm": Source("lastfm/events.csv.gz"),
    "movietweetings": Source(
        "movietweetings/ratings.dat",
        LogOptions(text=TextOptions("user,item,rating,time"), dislikes="none"),
        "movies.dat",
        TextOptions("item,title,genres"),
        _BY_TIME,
    ),
    "online-retail": Source(
        "online-retail/online_retail.csv.gz",
        LogOptions(item_col="StockCode", time_col="InvoiceDate", dislikes="none"),
        training=_BY_TIME,
    ),
}
_WITH_TEXT = Source(
    "beauty/events.csv.gz", items="items.csv.gz", training=TrainOptions(text_model=TEXT_MODEL)
)
_SEEDS = (0, 1, 2)


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    """The defaults get three seeds, and each departure from them the first."""
    cases = {f"default/{name}": source for name, source in SOURCES.items()} | {"text/beauty": _WITH_TEXT}
    seeds = dict.fromkeys(cases, _SEEDS[: 1 if quick else None])
    departures: dict[str, Any] = {f"without-{part}": {"without": (part,)} for part in get_args(Part)}
    departures |= {"with-term": {"term": True}}
    departures |= {"hstu": {"arch": "hstu"}, "quick": {"effort": "quick"}, "best": {"effort": "best"}}
    for (departure, changes), (name, source) in product(departures.items(), SOURCES.items()):
        cases[f"{departure}/{name}"] = source._replace(training=replace(source.training, **changes))
    # A core for each run gets through them sooner, and a run that has all cores can only be quicker.
    spawn, runs = multiprocessing.get_context("spawn"), {}
    with ProcessPoolExecutor(torch.get_num_threads(), spawn, torch.set_num_threads, (1,)) as pool:
        for case, source in cases.items():
            if re.search(only, case) and (path := find(source.log)):
                options = replace(source.training, device=str(device), epochs=1 if quick else None)
                runs[case] = [
                    pool.submit(_train, path, source, replace(options, seed=seed))
                    for seed in seeds.get(case, [0])
                ]
        for case, pending in runs.items():
            found = [one.result() for one in pending]
            means = {
                key: np.mean([one[key] for one in found if key in one], 0).round(4).tolist()
                for key in {key: None for one in found for key in one}
            }
            yield {"case": case} | means | {"ndcg@10_by_seed": [round(one["ndcg@10"], 4) for one in found]}


def _train(path: Path, source: Source, options: TrainOptions) -> dict[str, Any]:
    started, computed = time.perf_counter(), time.process_time()
    log = read_log(path, source.options)
    items = read_items(path.with_name(source.items), source.item_text, "item") if source.items else None
    with tempfile.TemporaryDirectory() as folder:
        _, report = train(Data(log, items), Path(folder), options)
    figures = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - computed}
    figures |= report["size"] | {name: report[name] for name in ("best_epoch", "shortlist_recall")}
    for name, part in report["parts"].items():
        figures[f"{name}_kept_and_worth"] = part["kept"], part["worth"] or 0
    figures["validation"] = max(entry.get("validation", 0) for entry in report["curve"])
    for metric in "hr@10", "ndcg@10":
        figures |= {
            metric: report["model"][metric],
            f"{metric}_interval": report["model"]["intervals"][metric],
        }
        figures |= {f"live_{metric}": live[metric]} if (live := report.get("with_live_counts")) else {}
        figures |= {
            f"{baseline}_{metric}": report[baseline][metric] for baseline in ("cooccurrence", "popularity")
        }
    # Paired: the interval of the difference on the same targets.
    return figures | {
        f"lead_on_{b}": report[b]["model_lead"]["ndcg@10"] for b in ("cooccurrence", "popularity")
    }
