"""One side of the race with the last release. It runs in either tree, so it imports only what both have.

Given a model folder and a file of bodies, it prints where jagrank came from, and the replies. Then for each
line of input it answers all the bodies again, and prints the seconds that took.
"""

import sys
import time
from pathlib import Path

from benchmarks.serving.in_process import ours
from jagrank import models


def main(folder: str, file: str) -> None:
    ranker, bodies = models.Ranker.load(folder, device="cpu"), Path(file).read_bytes().splitlines()
    print(models.__file__, *map(bytes.decode, ours(ranker, bodies)), sep="\n", flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        sum(map(len, ours(ranker, bodies)))
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
