"""The GPU tests and benchmarks, in stages that run alone: `python -m benchmarks.gpu_check [STAGE ...]`.

Failures are printed as they happen. Logs, figures and a summary go to gpu-report/ and gpu-report.tar.gz.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from . import hardware

ROOT = Path(__file__).parents[1]
TEST_PROCESSES = 8  # the tests spend their time compiling, on one core each
_FAILURE = re.compile(r"FAILED |ERROR |E  |[\w.]+Error\b")
# Inductor would take minutes over the fractal peers' loops.
_VARIABLES = {"fractal": {"TORCH_COMPILE_DISABLE": "1"}}


class Round(NamedTuple):
    """Steps that run side by side."""

    steps: Mapping[str, Sequence[str]]  # Python's arguments, by the step's name
    seconds: float  # after which they are stopped, so that one that hangs leaves time for the rest


def stages(folder: Path) -> dict[str, list[Round]]:
    """The most telling first. Each takes under eight minutes."""

    def tests(stage: str, files: Sequence[Path], seconds: float) -> Round:
        pytest = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *map(str, files)]
        parts = range(1, TEST_PROCESSES + 1)
        return Round(
            {f"{stage}-tests-{n}": [*pytest, f"--part={n}/{TEST_PROCESSES}"] for n in parts}, seconds
        )

    def benchmark(name: str, seconds: float, *options: str) -> Round:
        results = str(folder / f"{name}.json")
        return Round(
            {name: ["-m", "benchmarks", name, "--device", "cuda", *options, "--json", results]}, seconds
        )

    files = files_with_gpu_tests()
    scores = [path for path in files if path.parent.name == "models"]
    training = [path for path in files if path.parent.name == "embeddings"]
    attention = [path for path in files if path.name == "test_attention.py"]
    rest = [path for path in files if path not in {*scores, *training, *attention}]
    return {
        "scores": [tests("scores", scores, 450)],
        "rate": [benchmark("gpu_serving", 450)],
        "training": [tests("training", training, 200), benchmark("cache", 250)],
        "attention": [tests("attention", attention, 200), benchmark("attention", 250)],
        "rest": [
            tests("rest", rest, 210),
            benchmark("interaction", 90),
            benchmark("fractal", 150, "--only", "^(ranking|paper|other)/"),
        ],
    }


def files_with_gpu_tests() -> list[Path]:
    """Only these are collected: others import the web stack or DuckDB, which a bare GPU host lacks.

    A test is marked by itself, or by the `backend` fixture.
    """
    marks = re.compile(r"mark\.gpu|[(, ]backend[,) ]")
    return [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if marks.search(path.read_text())]


def check(rounds: Sequence[Round], folder: Path, device: torch.device) -> bool:
    """Run every round, whatever became of those before it. Writes a log for each step, and README.md."""
    folder.mkdir(exist_ok=True)
    outcomes = {}
    for steps, seconds in rounds:
        with ThreadPoolExecutor(len(steps)) as pool:
            running = {
                name: pool.submit(_run, step, folder / f"{name}.log", seconds) for name, step in steps.items()
            }
        for name, step in running.items():
            outcomes[name] = step.result()
            print(f"{name}: {outcomes[name]}", flush=True)
        _write_report(outcomes, folder, device)  # after each round, so that a run cut short leaves one
    return set(outcomes.values()) == {"passed"}


def _write_report(outcomes: Mapping[str, str], folder: Path, device: torch.device) -> None:
    table = [f"| [{name}]({name}.log) | {outcome} |" for name, outcome in outcomes.items()]
    machine = json.dumps(hardware.describe(device))
    lines = ["# GPU check", "", f"`{machine}`", "", "| step | outcome |", "|---|---|", *table, ""]
    (folder / "README.md").write_text("\n".join(lines))
    shutil.make_archive(str(folder), "gztar", folder.parent, folder.name)


def _run(arguments: Sequence[str], log: Path, seconds: float) -> str:
    results = Path(arguments[arguments.index("--json") + 1]) if "--json" in arguments else None
    if results:
        results.unlink(missing_ok=True)  # an earlier run's rows must not pass for this one's
    status = _logged([sys.executable, "-u", *arguments], log, seconds)
    if status is None:
        return "out of time"
    if status:
        return f"failed with status {status}"
    return "measured nothing" if results and not _has_timings(results) else "passed"


def _logged(command: Sequence[str], log: Path, seconds: float) -> int | None:
    """The command's status, or None if it ran out of time."""
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | _VARIABLES.get(log.stem, {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    copying = threading.Thread(target=_copy_output, args=(process, log))
    copying.start()
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its compilers too
        process.wait()
        copying.join()


def _copy_output(process: subprocess.Popen[str], log: Path) -> None:
    with process.stdout as lines, log.open("w", buffering=1) as output:
        for line in lines:
            output.write(line)
            if _FAILURE.match(line):
                print(f"{log.stem}: {line}", end="", flush=True)


def _has_timings(results: Path) -> bool:
    return results.exists() and any("speedup" in row for row in json.loads(results.read_text())["rows"])


def main() -> None:
    folder = ROOT / "gpu-report"
    plan = stages(folder)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(plan)}; by default, all")
    asked = parser.parse_args().stages or list(plan)
    if unknown := set(asked) - set(plan):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}; choose from {', '.join(plan)}")
    if not torch.cuda.is_available():
        parser.error("it needs a GPU, and torch finds none")
    sys.exit(not check([one for stage in asked for one in plan[stage]], folder, torch.device("cuda")))


if __name__ == "__main__":
    main()
