"""A consistent copy of a store, in one file that either kind of store can take back."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...models.errors import InputError
from ...models.stores import own_files
from ...models.stores.sqlite.store import SqliteStore
from ...models.stores.store import Store
from .amending import Amender
from .archive import COUNTS, Archive, Batch, Contents, Decisions, put_counts_back
from .sqlite import DamagedStore, SqliteContents


class Restored(NamedTuple):
    rows: Counter[str]  # of each kind
    erased: int  # users who stay erased, though the backup had not erased them
    unreadable: str | None  # why the store could not tell of its own erasures and pins


def back_up(store: Store, out: Path) -> Counter[str]:
    """Returns how many rows of each kind it wrote. The store is not changed, nor even upgraded."""
    return Archive(out).write(_contents_of(store).dump(), time.time())


def restore(file: Path, store: Store) -> Restored:
    """Replace all that the store holds, but for its erasures and settings.

    The whole file is checked before anything changes.
    """
    if file.resolve() in own_files(store):
        raise InputError(f"{file} is the store itself; a backup is another file")
    archive, contents, rows = Archive(file), _contents_of(store), Counter[str]()
    began, backed_up = archive.survey()
    with contents.unserved():
        try:
            present, unreadable = contents.decisions(), None
        except DamagedStore as error:
            present, unreadable = Decisions({}, {}), str(error)
        store.close()
        amender = Amender(present, backed_up, began)
        tables = (batch for batch in archive.batches() if batch.kind != COUNTS)
        contents.replace(_counting(amender.amended(tables), rows))
        put_counts_back(store, takewhile(lambda batch: batch.kind == COUNTS, archive.batches()))
    return Restored(rows, len(amender.later_erasures), unreadable)


def _counting(batches: Iterable[Batch], rows: Counter[str]) -> Iterator[Batch]:
    for batch in batches:
        rows[batch.kind] += len(batch.rows)
        yield batch


def _contents_of(store: Store) -> Contents:
    if isinstance(store, SqliteStore):
        return SqliteContents(store)
    from .redis import RedisContents

    return RedisContents(store)  # pyright: ignore[reportArgumentType]
