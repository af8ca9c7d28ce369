"""The backup file: gzipped JSON Lines. A header comes first, and every other line is [kind, rows]."""

import gzip
import json
import time
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ...models.disk import written_whole
from ...models.errors import InputError
from ...models.stores.records import as_json
from ...models.stores.rewrites import REWRITE_SETTINGS
from ...models.stores.store import Store

FORMAT, ROWS_PER_BATCH = 3, 2_000
# A kind is a table of the SQLite store, with these columns. Redis needs a reader and a writer for each.
TABLES = {
    "settings": ("name", "value"),
    "events": ("arrival", "user", "item", "action", "time", "id", "impression", "value"),
    "impressions": (
        "arrival",
        "id",
        "user",
        "items",
        "context",
        "time",
        "model_version",
        "arrived",
        "details",
    ),
    "labels": ("user", "impression", "label", "waiting_since"),
    "feed": ("position", "arrived", "user_key", "fact"),
    "items": ("revision", "item", "record", "learned"),
    "users": ("user", "attributes"),
    "merges": ("target", "source"),
    "erasures": ("position", "user_key", "time"),
}
# The counters' checkpoints, which come first; and the feed's last position, which comes before the feed.
COUNTS, POSITION = "counts", "position"
_WIDTHS = {kind: len(columns) for kind, columns in TABLES.items()} | {COUNTS: 3, POSITION: 1}


class Batch(NamedTuple):
    kind: str
    rows: Sequence[Sequence[Any]]


class Decisions(NamedTuple):
    """What a store keeps through a restore, since a backup cannot know what was decided after it."""

    settings: dict[str, str]
    erasures: dict[int, float]


class Contents(Protocol):
    """All that one store holds."""

    def dump(self) -> Iterator[Batch]:
        """The store's contents, as they were at one moment after the call."""
        ...

    def decisions(self) -> Decisions: ...

    def unserved(self) -> AbstractContextManager[None]:
        """Raises Conflict if a server is using the store."""
        ...

    def replace(self, batches: Iterable[Batch]) -> None: ...


class Archive:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, batches: Iterable[Batch], began: float) -> Counter[str]:
        rows = Counter[str]()
        with written_whole(self._path) as draft, gzip.open(draft, "wt", 3, "ascii") as file:
            print(as_json({"jagrank_backup": FORMAT, "began": began}), file=file)
            for batch in filter(lambda batch: batch.rows, batches):
                print(as_json(batch), file=file)
                rows[batch.kind] += len(batch.rows)
            print(as_json(None), file=file)
        return rows

    def survey(self) -> tuple[float, Decisions]:
        """Reads the whole file, which checks it. Returns when the backup began, and what it has decided."""
        decisions = Decisions({}, {})
        for kind, rows in self.batches():
            if kind == "settings":
                decisions.settings.update((name, value) for name, value in rows)
            elif kind == "erasures":
                decisions.erasures.update((key, moment) for _, key, moment in rows)
        return self._began, decisions

    def batches(self) -> Iterator[Batch]:
        try:
            with gzip.open(self._path) as file:
                header = json.loads(file.readline(1_000))
                stored, self._began = header["jagrank_backup"], float(header["began"])
                for line in iter(lambda: json.loads(file.readline()), None):
                    kind, rows = line
                    if (stored, kind) == (1, "impressions"):  # as in an upgraded store, they arrive now
                        rows = [[*row, time.time()] for row in rows]
                    if stored in (1, 2) and kind in ("events", "impressions"):  # no amount, and no details
                        rows = [[*row, None] for row in rows]
                    if stored not in range(1, FORMAT + 1) or set(map(len, rows)) != {_WIDTHS.get(kind)}:
                        raise InputError(f"{self._path} holds {kind!r} rows of a newer jagrank; upgrade it")
                    yield Batch(kind, rows)
                if file.read(1):  # reaching the end also checks the checksum
                    raise ValueError("more follows its end")
        except InputError:
            raise
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError, KeyError) as error:
            cause = f"it is cut off, damaged, or not from `jagrank backup` ({error})"
            raise InputError(f"cannot restore {self._path}: {cause}") from error


def counts_of(names: Iterable[str], load: Callable[[str], tuple[int, bytes] | None]) -> Iterator[Batch]:
    for name in names:
        if saved := load(name):
            yield Batch(COUNTS, [(name, saved[0], b64encode(saved[1]).decode())])


def portable(settings: dict[str, str]) -> dict[str, str]:
    """The settings without those that describe one store's files."""
    return {name: value for name, value in settings.items() if name not in REWRITE_SETTINGS}


def put_counts_back(store: Store, batches: Iterable[Batch]) -> None:
    for _, ((name, position, data),) in batches:
        store.save_counts(name, position, b64decode(data))
