"""How soon a new process answers, and how much private memory it holds under load."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from jagrank.models.ranker import Ranker

from .. import Row
from .serving import Batches, serve

_STATUS = Path("/proc/self/status")


def readiness(folder: Path, batches: Batches, cache_rows: int) -> Iterator[Row]:
    """Kernels are already compiled, and the model's files are in the page cache."""
    for name, rows in ("1% cache", cache_rows), ("mapped, with projected keys", None):
        start = time.time()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            ready, private = process.submit(_start_and_serve, folder, batches, rows).result()
        yield {"case": "starting a process", "table": name, "ready_s": ready - start, "private_mb": private}


def _start_and_serve(folder: Path, batches: Batches, cache_rows: int | None) -> tuple[float, float | None]:
    """The time of the first answer, and on Linux the private megabytes after `batches`."""
    ranker = Ranker.load(folder, device="cpu", cache_rows=cache_rows)
    ranker.rank(["1", "2"], ["3", "4"])
    ready = time.time()
    serve(ranker.scorer, batches)
    found = _STATUS.exists() and re.search(r"RssAnon:\s*(\d+) kB", _STATUS.read_text())
    return ready, int(found[1]) * 1024 / 1e6 if found else None
