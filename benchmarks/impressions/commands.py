"""jagrank's own commands, run on a workload as a user would run them."""

import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from ..serving.over_http import Server, started
from .workloads import Workload

# Linux starts a child's peak memory at its parent's, so a small process stands between.
_MEASURED = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps({"seconds": seconds, "peak_mb": peak / 1024}))
sys.exit(code)
"""


def jagrank(*arguments: object, tree: Path | None = None, **keywords: object) -> dict[str, float]:
    """Returns the command's `seconds` and `peak_mb`. `tree` is that of another commit."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    command = [sys.executable, "-m", "jagrank.service", *map(str, arguments), *flags]
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED, *command], capture_output=True, text=True, cwd=tree
    )
    if done.returncode:
        raise RuntimeError(f"jagrank {arguments[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def train(
    log: Path, out: Path, keywords: Mapping[str, str], quick: bool, tree: Path | None = None
) -> dict[str, float]:
    return jagrank(
        "train", log, tree=tree, out=out, device="cpu", **keywords, **({"epochs": 1} if quick else {})
    )


def evaluate(model: Path, log: Path, *flags: object) -> dict[str, dict[str, float]]:
    """The figures of each version."""
    command = [sys.executable, "-m", "jagrank.service", "evaluate", model, log, "--json", *flags]
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)[
        "versions"
    ]


def impression_model(work: Workload, folder: Path) -> Path:
    """A model folder that has learned the earlier part and has it stored. The training is done once."""
    if not (trained := work.earlier.with_name("trained")).exists():
        train(work.earlier, trained, work.keywords, work.quick)
        columns = {name: value for name, value in work.keywords.items() if name not in ("items", "users")}
        jagrank("import", work.earlier, trained, **columns)
    return shutil.copytree(trained, folder / "ours")


def released_model(work: Workload, tree: Path) -> Path:
    """As the release trains it, which both can serve. The training is done once."""
    if not (trained := work.earlier.with_name("released")).exists():
        train(work.earlier, trained, work.keywords, work.quick, tree)
    return trained


def next_item_model(work: Workload, folder: Path) -> Path:
    """The same for a next-item version, from the earlier part's clicks alone."""
    rows, log, model = work.rows[: work.cut], folder / "clicks.csv", folder / "next-item"
    clicks = rows.loc[rows[work.labels[0]] == 1, ["user", "item", "time"]]
    clicks.to_csv(log, header=["user", "item", "timestamp"], index=False)
    jagrank("train", log, out=model, items=work.keywords["items"], device="cpu", epochs=1)
    jagrank("import", log, model)
    return model


def served(model: Path, samples: list[bytes], workers: object = 1) -> AbstractContextManager[Server]:
    flags = "--port", "PORT", "--device", "cpu", "--workers", workers
    return started(["jagrank.service", "serve", model, *flags], samples)
