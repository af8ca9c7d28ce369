"""Learning from impressions, beside counting and a tuned LightGBM: quality, serving, ingest and training."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from .. import Row

if TYPE_CHECKING:
    import torch


def run(device: "torch.device", quick: bool = False, only: str = "") -> Iterator[Row]:
    """Always on the CPU, as the peers are."""
    # Not at the top: the LightGBM server's workers import this package, and need none of these.
    from . import events, feed, ingest, quality, reranking, retrieval, serving, start_up, training, workloads

    cases = {
        "quality/kuairand": (quality.compare, workloads.kuairand),
        "quality/news": (quality.compare, workloads.news),
        "quality/ranklens": (quality.compare, workloads.ranklens),
        "events/ranklens": (events.from_other_people, workloads.ranklens),
        "events/shop": (events.from_orders, events.shop),
        "retrieval/kuairand": (retrieval.recall, workloads.kuairand),
        "retrieval/ranklens": (retrieval.recall, workloads.ranklens),
        "retrieval/probes": (retrieval.probes, retrieval.large_catalogue),
        "serving/news": (serving.race, workloads.news),
        "released/news": (serving.beside_release, workloads.news),
        "ingest": (ingest.measure, workloads.news),
        "start-up": (start_up.measure, workloads.news),
        "training/kuairand": (training.whole, workloads.kuairand),
        "training/news": (training.growth, workloads.news),
    }
    with tempfile.TemporaryDirectory() as scratch:
        load = cache(lambda write: write(Path(tempfile.mkdtemp(dir=scratch)), quick))
        for case, (measure, write) in cases.items():
            if not re.search(only, case):
                continue
            if measure in (serving.race, serving.beside_release) and not all(
                map(shutil.which, ("wrk", "redis-server"))
            ):
                print(f"Skipping {case}: it needs the programs wrk and redis-server.", file=sys.stderr)
            elif work := load(write):
                yield from measure(case, work)
        with_own_logs = {
            "judged/mq2008": reranking.judged_lists,
            "amounts/kuairand": reranking.watch_time,
            "dislikes/kuairand": reranking.negative_weight,
            "search": reranking.search,
            "explore/news": feed.closed_loop,
            "baskets/online-retail": feed.baskets,
        }
        for case, measure in with_own_logs.items():
            if re.search(only, case):
                yield from measure(case, Path(tempfile.mkdtemp(dir=scratch)), quick)
