"""This tree beside the last release, in many short turns, so that a few percent show through the noise."""

import csv
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np

from .. import Row, datasets
from ..datasets import Event
from . import over_http, workloads
from .peers import require_same_replies
from .workloads import Workload

RELEASED = "e8804a8"
FIRST_RELEASE = "4c5d73c"  # with no fused DIEN and no shared scan, so it is the peer of those
_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("kernels", "models", "service")
_IN_PROCESS_SECONDS, _HTTP_SECONDS = 30, 80
_CONNECTIONS = 32  # enough to keep a server busy, and too few for it to refuse any

Turn = Callable[[], float]  # gives requests a second


def run(quick: bool, only: str) -> Iterator[Row]:
    kinds = {"released-in-process": race_in_process, "released-http": _over_http}
    for name, kind in product(
        ("movielens",) if quick else ("movielens-default", "movielens", "beauty"), kinds
    ):
        if not re.search(only, case := f"{kind}/{name}"):
            continue
        if kinds[kind] is _over_http and not shutil.which("wrk"):
            print(f"Skipping {case}: it needs the program wrk.", file=sys.stderr)
        elif (users := workloads.users_of(name, quick)) and (tree := unpacked()):
            folder = tree / "trained" / f"{name}{'-quick' * quick}"
            if name == "movielens-default" and not (folder / "1").exists():
                log, items = datasets.find(workloads.RATINGS), datasets.find(workloads.MOVIES)
                command = [sys.executable, "-m", "jagrank.service", "train", log, "--items", items]
                subprocess.run([*command, "--out", folder], cwd=tree, stdout=subprocess.DEVNULL, check=True)
            elif not (folder / "1").exists():
                train_released(
                    tree, users, folder, *(["--width", "64", "--layers", "2"] * (name == "movielens"))
                )
            work = workloads.draw(name, users, folder)
            with tempfile.TemporaryDirectory() as scratch:
                (file := Path(scratch, "bodies")).write_bytes(b"\n".join(work.bodies()))
                yield {"case": case, "peer": "released"} | kinds[kind](tree, work, file, quick)


@cache
def unpacked(commit: str = RELEASED) -> Path | None:
    """A folder in which Python imports the released `jagrank` and `benchmarks`, whatever is installed."""
    if (tree := _ROOT / "build" / f"released-{commit}").exists():
        return tree
    try:
        command = ["git", "archive", commit, "benchmarks", *_PACKAGES]
        archive = subprocess.run(command, cwd=_ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        print(f"Skipping the released cases: they need git and the commit {commit}.", file=sys.stderr)
        return None
    tree.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=tree.parent))
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(draft, filter="data")
    (draft / "jagrank").mkdir()
    (draft / "jagrank" / "__init__.py").touch()  # a namespace would merge with the installed one
    for package in _PACKAGES:
        (draft / package).rename(draft / "jagrank" / package)
    return draft.rename(tree)


def train_released(tree: Path, users: list[list[Event]], folder: Path, *size: str, epochs: int = 1) -> None:
    """With the released code, which cannot open a newer format."""
    columns = ("user", "item", "action", "timestamp")[: 4 if users[0][0][2] else 2]
    events = [(user, *event)[: len(columns)] for user, own in enumerate(users) for event in own]
    names = [(item, f"The item numbered {item}") for item in sorted({event[1] for event in events})]
    with tempfile.TemporaryDirectory() as scratch:
        log, items = Path(scratch, "events.csv"), Path(scratch, "items.csv")
        for path, rows in (log, [columns, *events]), (items, [("item", "name"), *names]):
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        command = [sys.executable, "-m", "jagrank.service", "train", log, "--items", items, "--out", folder]
        flags = ["--epochs", str(epochs), "--split", "none", "--device", "cpu", *size]
        subprocess.run([*command, *flags], cwd=tree, stdout=subprocess.DEVNULL, check=True)


def race_in_process(tree: Path, work: Workload, file: Path, quick: bool) -> Row:
    with _contender(_ROOT, work, file) as (ours, own), _contender(tree, work, file) as (theirs, replies):
        require_same_replies("released", replies, own)
        return race(ours, theirs, 0 if quick else _IN_PROCESS_SECONDS)


@contextmanager
def _contender(tree: Path, work: Workload, file: Path) -> Iterator[tuple[Turn, list[bytes]]]:
    """A process that runs `tree`'s code: how to give it a turn, and its replies."""
    command = [sys.executable, "-c", Path(__file__).with_name("contender.py").read_text(), work.folder, file]
    with subprocess.Popen(command, cwd=tree, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def line() -> bytes:
            if not (text := process.stdout.readline().strip()):
                raise RuntimeError(f"the contender in {tree} stopped")
            return text

        def turn() -> float:
            process.stdin.write(b"\n")
            process.stdin.flush()
            return len(replies) / float(line())

        source, *replies = (line() for _ in range(1 + len(work.histories)))
        if not Path(source.decode()).resolve().is_relative_to(tree.resolve()):
            raise RuntimeError(f"the contender in {tree} imported {source.decode()}; use pip install -e")
        yield turn, replies


def _over_http(tree: Path, work: Workload, file: Path, quick: bool) -> Row:
    start = partial(over_http.jagrank, work.folder, work.bodies()[:20])
    with start(_ROOT) as ours, start(tree) as theirs:
        require_same_replies("released", theirs.replies, ours.replies)
        return race_over_http(ours, theirs, file, quick)


def race_over_http(ours: over_http.Server, theirs: over_http.Server, file: Path, quick: bool) -> Row:
    """`file` has a request on each line."""

    def turn(server: over_http.Server) -> float:
        with server.running():
            point = over_http.drive(server.url, file, _CONNECTIONS, seconds=1)  # the least that wrk takes
        if point["errors"]:
            raise RuntimeError(f"{point['errors']} requests failed, so the rates cannot be compared")
        return point["qps"]

    return race(partial(turn, ours), partial(turn, theirs), 0 if quick else _HTTP_SECONDS)


def race(ours: Turn, theirs: Turn, seconds: float) -> Row:
    """Neighbouring turns share most of their noise, so ratios are taken pair by pair."""
    ours(), theirs()  # a warm-up
    pairs, deadline = [], time.monotonic() + seconds
    while not pairs or time.monotonic() < deadline:
        pairs.append((ours(), theirs()))
        pairs.append((theirs(), ours())[::-1])  # going first may be worth something
    own, peer = np.transpose(pairs)
    ratios = np.sort(own / peer)
    # The number of ratios below the true median is binomial, which gives a 95% interval.
    outside = max(0, int((len(ratios) - 1.96 * len(ratios) ** 0.5 - 1) / 2))
    return {
        "speedup": float(np.median(ratios)),
        "speedup_low": float(ratios[outside]),
        "speedup_high": float(ratios[-1 - outside]),
        "ours_per_s": float(np.median(own)),
        "peer_per_s": float(np.median(peer)),
        "pairs": len(pairs),
    }
