"""The backup file: gzipped JSON Lines. A header comes first, and every other line is [kind, rows]."""

import gzip
import json
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ...models.disk import written_whole
from ...models.errors import InputError
from ..stores.records import as_json
from ..stores.store import Store

FORMAT, ROWS_PER_BATCH = 1, 2_000
# A kind is a table of the SQLite store, with these columns. Redis needs a reader and a writer for each.
TABLES = {
    "settings": ("name", "value"),
    "events": ("arrival", "user", "item", "action", "time", "id", "impression"),
    "impressions": ("arrival", "id", "user", "items", "context", "time", "model_version"),
    "labels": ("user", "impression", "label", "waiting_since"),
    "feed": ("position", "arrived", "user_key", "fact"),
    "items": ("revision", "item", "record", "learned"),
    "erasures": ("position", "user_key", "time"),
}
# The counters' checkpoints, which come first; and the feed's last position, which comes before the feed.
COUNTS, POSITION = "counts", "position"
_WIDTHS = {kind: len(columns) for kind, columns in TABLES.items()} | {COUNTS: 3, POSITION: 1}


class Batch(NamedTuple):
    kind: str
    rows: Sequence[Sequence[Any]]


class Contents(Protocol):
    """All that one store holds."""

    def dump(self) -> Iterator[Batch]:
        """As it was at one moment after the call."""
        ...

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

    def check(self) -> tuple[float, Counter[str]]:
        """When the backup began, and its rows of each kind."""
        rows = Counter[str]()
        for batch in self.batches():
            rows[batch.kind] += len(batch.rows)
        return self._began, rows

    def batches(self) -> Iterator[Batch]:
        try:
            with gzip.open(self._path) as file:
                header = json.loads(file.readline(1_000))
                stored, self._began = header["jagrank_backup"], float(header["began"])
                for line in iter(lambda: json.loads(file.readline()), None):
                    kind, rows = line
                    if stored != FORMAT or set(map(len, rows)) != {_WIDTHS.get(kind)}:
                        raise InputError(f"{self._path} holds {kind!r} rows of a newer jagrank; upgrade it")
                    yield Batch(kind, rows)
                if file.read(1):  # reaching the end also checks the checksum
                    raise ValueError("more follows its end")
        except InputError:
            raise
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError, KeyError) as error:
            cause = f"it is cut off, damaged, or not from `jagrank backup` ({error})"
            raise InputError(f"cannot restore {self._path}: {cause}") from error


def counts_of(store: Store, names: Iterable[str]) -> Iterator[Batch]:
    for name in names:
        if saved := store.saved_counts(name):
            yield Batch(COUNTS, [(name, saved[0], b64encode(saved[1]).decode())])


def put_counts_back(store: Store, batches: Iterable[Batch]) -> None:
    for _, ((name, position, data),) in batches:
        store.save_counts(name, position, b64decode(data))
