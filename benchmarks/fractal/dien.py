"""The DIEN ranker beside that of the first release: served in-process, and in training."""

import csv
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import Row
from ..datasets import Event
from ..serving import released, workloads

_ROOT = Path(__file__).parents[2]
_REQUESTS, _TRAINING_SECONDS = 128, 20


def run(only: str) -> Iterator[Row]:
    races = {"dien/served": _served, "dien/training-step": _training}
    for case in (case for case in races if re.search(only, case)):
        if (users := workloads.users_of("movielens", quick=False)) and (
            tree := released.unpacked(released.FIRST_RELEASE)
        ):
            with tempfile.TemporaryDirectory() as scratch:
                _write_log(users, Path(scratch, "events.csv"))
                yield {"case": case, "peer": "released"} | races[case](tree, users, Path(scratch))


def _served(tree: Path, users: list[list[Event]], scratch: Path) -> Row:
    """Both serve one model, which the release trained. The rates count requests."""
    folder = tree / "trained" / "movielens-dien"
    if not (folder / "1").exists():
        command = [sys.executable, "-m", "jagrank.service", *_train(scratch, folder, epochs=1)]
        subprocess.run(command, cwd=tree, stdout=subprocess.DEVNULL, check=True)
    work = workloads.draw("movielens", users, folder)
    work = work._replace(histories=work.histories[:_REQUESTS], candidates=work.candidates[:_REQUESTS])
    (file := scratch / "bodies").write_bytes(b"\n".join(work.bodies()))
    return released.race_in_process(tree, work, file, quick=False)


def _training(tree: Path, users: list[list[Event]], scratch: Path) -> Row:
    """Each runs its own `jagrank train`, on the same log. The rates count events."""
    with _trainee(_ROOT, scratch, "ours") as ours, _trainee(tree, scratch, "theirs") as theirs:
        return released.race(ours, theirs, _TRAINING_SECONDS)


@contextmanager
def _trainee(tree: Path, scratch: Path, name: str) -> Iterator[released.Turn]:
    script = Path(__file__).with_name("trainee.py").read_text()
    command = [sys.executable, "-c", script, *_train(scratch, scratch / name, epochs=100)]
    with subprocess.Popen(command, cwd=tree, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def line() -> str:
            if not (text := process.stdout.readline().decode().strip()):
                raise RuntimeError(f"the trainee in {tree} stopped")
            return text

        def turn() -> float:
            process.stdin.write(b"\n")
            process.stdin.flush()
            return float(line())

        if not Path(source := line()).resolve().is_relative_to(tree.resolve()):
            raise RuntimeError(f"the trainee in {tree} imported {source!r}; use pip install -e")
        yield turn


def _train(scratch: Path, folder: Path, epochs: int) -> list[str]:
    flags = ["--arch", "dien", "--epochs", str(epochs), "--split", "none", "--device", "cpu"]
    return ["train", str(scratch / "events.csv"), "--out", str(folder), *flags]


def _write_log(users: list[list[Event]], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(user, *event) for user, own in enumerate(users) for event in own]
        csv.writer(file).writerows([("user", "item", "action", "timestamp"), *rows])
