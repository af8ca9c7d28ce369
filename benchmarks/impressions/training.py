"""The time and the peak memory of `jagrank train`, and how they grow with the log."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from jagrank.service.commands.news import write_news

from .. import Row
from . import commands
from .workloads import NEWS_KEYWORDS, Workload

_READERS, _QUICK_READERS = 2_300, 20


def whole(case: str, work: Workload) -> Iterator[Row]:
    yield {"case": case} | _train(work.whole, work.keywords, work.quick)


def growth(case: str, work: Workload) -> Iterator[Row]:
    """Ten times the readers, over the same days."""
    readers = _QUICK_READERS if work.quick else _READERS
    yield {"case": case} | (small := _train_on_news(readers, work.quick))
    large = _train_on_news(10 * readers, work.quick)
    yield {"case": case} | large | {f"{name}_ratio": large[name] / small[name] for name in small}


def _train_on_news(readers: int, quick: bool) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        log, items, users = write_news(Path(scratch), readers)
        return _train(log, NEWS_KEYWORDS | {"items": str(items), "users": str(users)}, quick)


def _train(log: Path, keywords: dict[str, str], quick: bool) -> Row:
    with tempfile.TemporaryDirectory() as scratch, log.open("rb") as lines:
        return {"rows": sum(1 for _ in lines) - 1} | commands.train(
            log, Path(scratch, "model"), keywords, quick
        )
