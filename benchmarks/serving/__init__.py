"""Serving speed beside PyTorch, compilers, LitServe and FastAPI, on the same weights and the same JSON."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec

import torch

from .. import Row
from . import in_process, released, servers, variants, workloads

_PROGRAMS = {
    "http": ["wrk"],
    "workers": ["wrk"],
    "stored": ["wrk"],
    "supervisors": ["wrk"],
    "replicas": ["wrk", "redis-server"],
}
_PACKAGES = {
    "http": ["litserve"],
    "workers": ["psutil"],
    "stored": ["psutil"],
    "supervisors": ["psutil", "gunicorn", "uvicorn_worker"],
    "replicas": ["psutil", "ray"],
}


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    everywhere, on_cpu = ["movielens", "beauty", "movielens-1000"], device.type == "cpu"
    headline = ["movielens-default"] * (not quick) + everywhere
    kinds = {
        "in-process": (in_process.throughput, headline if on_cpu else ["movielens"]),
        "memory": (in_process.memory, ["movielens"]),
        "lone": (in_process.lone, everywhere if on_cpu else ["movielens"]),
        "scaling": (in_process.scaling, ["movielens-1000"] * on_cpu),
        "returning": (in_process.returning, ["movielens", "movielens-default"] * on_cpu),
        "precision": (variants.precisions, ["movielens", "movielens-default"] * on_cpu),
        "model": (variants.models, ["movielens-hstu", "movielens-default"] * on_cpu),
        "codecs": (_codecs, everywhere * on_cpu),
        "http": (lambda case, work, _, quick: servers.race(case, work, quick), headline * on_cpu),
        "workers": (_setups, headline[:1] * on_cpu),
        "stored": (_setups, headline[:1] * on_cpu),
        "supervisors": (_setups, headline[:1] * on_cpu),
        "replicas": (_setups, ["movielens"] * on_cpu),
    }
    load = cache(workloads.load)
    for kind, (measure, names) in kinds.items():
        for name in names[: 1 if quick else None]:
            case = f"{kind}/{name}"
            if re.search(only, case) and _can_run(kind) and (work := load(name, device, quick)):
                yield from measure(case, work, device, quick)
    if on_cpu:
        yield from released.run(quick, only)


def _can_run(kind: str) -> bool:
    missing = [name for name in _PROGRAMS.get(kind, ()) if not shutil.which(name)]
    if missing := missing + [name for name in _PACKAGES.get(kind, ()) if not find_spec(name)]:
        print(f"Skipping a case of {kind}: it needs {' and '.join(missing)}.", file=sys.stderr)
    return not missing


def _codecs(case: str, work: workloads.Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    from .codecs import race  # a bare GPU host has none of its peers

    return race(case, work, device, quick)


def _setups(case: str, work: workloads.Workload, _: torch.device, quick: bool) -> Iterable[Row]:
    from . import setups  # nor psutil

    return getattr(setups, case.partition("/")[0])(case, work, quick)
