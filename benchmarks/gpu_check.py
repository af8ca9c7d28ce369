"""Every GPU test and benchmark, within eight minutes: `python -m benchmarks.gpu_check` writes gpu-report/."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from . import hardware

ROOT = Path(__file__).parents[1]
BENCHMARKS = ("interaction", "cache", "fractal", "serving", "attention")  # the last is slow to compile
SECONDS = 460
TEST_SECONDS = 200
TEST_PROCESSES = 8  # the tests spend their time compiling, on one core each

# Steps that run side by side, each with its name and Python's arguments, and the seconds they may take.
Stage = tuple[Mapping[str, Sequence[str]], float]


def stages(folder: Path) -> list[Stage]:
    pytest = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *map(str, _files_with_gpu_tests())]
    tests = {
        f"tests-{part}": [*pytest, f"--part={part}/{TEST_PROCESSES}"] for part in range(1, TEST_PROCESSES + 1)
    }
    benchmarks = [
        {name: ["-m", "benchmarks", name, "--device", "cuda", "--json", str(folder / f"{name}.json")]}
        for name in BENCHMARKS
    ]
    return [(tests, TEST_SECONDS), *((benchmark, SECONDS) for benchmark in benchmarks)]


def _files_with_gpu_tests() -> list[Path]:
    """Only these are collected: others import the web stack or DuckDB, which a bare GPU host lacks."""
    marked = {path for path in ROOT.glob("tests/**/*.py") if "mark.gpu" in path.read_text()}
    return [
        path
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if {path, path.with_name("conftest.py")} & marked
    ]


def check(plan: Sequence[Stage], folder: Path, device: torch.device) -> bool:
    """Run every stage, whatever became of those before it. Writes a log for each step, and README.md."""
    folder.mkdir(exist_ok=True)
    deadline, outcomes = time.monotonic() + SECONDS, {}
    for steps, seconds in plan:
        limit = max(min(seconds, deadline - time.monotonic()), 0)
        with ThreadPoolExecutor(len(steps)) as pool:
            running = {
                name: pool.submit(_run, step, folder / f"{name}.log", limit) for name, step in steps.items()
            }
        outcomes |= {name: step.result() for name, step in running.items()}
    table = [f"| [{name}]({name}.log) | {outcome} |" for name, outcome in outcomes.items()]
    machine = json.dumps(hardware.describe(device))
    report = "\n".join(["# GPU check", "", f"`{machine}`", "", "| step | outcome |", "|---|---|", *table, ""])
    (folder / "README.md").write_text(report)
    print(report)
    return set(outcomes.values()) == {"passed"}


def _run(arguments: Sequence[str], log: Path, seconds: float) -> str:
    with log.open("w") as output:
        try:
            command = [sys.executable, "-u", *arguments]
            status = subprocess.call(command, cwd=ROOT, stdout=output, stderr=output, timeout=seconds)
        except subprocess.TimeoutExpired:
            return "out of time"
    return f"failed with status {status}" if status else "passed"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("The GPU check needs a GPU, and torch finds none.")
    report_folder = ROOT / "gpu-report"
    sys.exit(not check(stages(report_folder), report_folder, torch.device("cuda")))
