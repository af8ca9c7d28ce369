"""Serving speed beside plain PyTorch and LitServe, on the same weights and the same JSON."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

import torch

from .. import Row
from . import in_process, over_http, released, workloads


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    everywhere, on_cpu = list(workloads.WORKLOADS), device.type == "cpu"
    kinds = {
        "in-process": (in_process.throughput, everywhere if on_cpu else ["movielens"]),
        "memory": (in_process.memory, ["movielens"]),
        "lone": (in_process.lone, everywhere if on_cpu else ["movielens"]),
        "scaling": (in_process.scaling, ["movielens-1000"] * on_cpu),
        "returning": (in_process.returning, ["movielens"] * on_cpu),
        "codecs": (_codecs, everywhere * on_cpu),
        "http": (_http, everywhere * on_cpu),
    }
    load = cache(workloads.load)
    for kind, (measure, names) in kinds.items():
        for name in names[: 1 if quick else None]:
            if re.search(only, case := f"{kind}/{name}") and (work := load(name, device, quick)):
                yield from measure(case, work, device, quick)
    if on_cpu:
        yield from released.run(quick, only)


def _codecs(case: str, work: workloads.Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    from .codecs import race  # a bare GPU host has none of its peers

    return race(case, work, device, quick)


def _http(case: str, work: workloads.Workload, _: torch.device, quick: bool) -> Iterator[Row]:
    if shutil.which("wrk") and find_spec("litserve"):
        yield from over_http.race(case, work, quick)
    else:
        print(f"Skipping {case}: it needs the program wrk and the package litserve.", file=sys.stderr)
