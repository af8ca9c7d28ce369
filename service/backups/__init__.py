"""A consistent copy of a store, in one file that either kind of store can take back."""

import time
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...models.errors import InputError
from ..errors import Unavailable
from ..stores.sqlite.store import SqliteStore
from ..stores.store import Store
from .archive import COUNTS, Archive, Contents, put_counts_back
from .sqlite import SqliteContents


class Restored(NamedTuple):
    rows: Counter[str]  # of each kind
    erased_since: int  # users whom the store had erased after the backup began


def back_up(store: Store, out: Path) -> Counter[str]:
    """Returns how many rows of each kind it wrote. The store is not changed, nor even upgraded."""
    _refuse_own(store, out)
    return Archive(out).write(_contents_of(store).dump(), time.time())


def restore(file: Path, store: Store) -> Restored:
    """Replace all that the store holds. The whole file is checked before anything changes."""
    _refuse_own(store, file)
    archive, contents, erased = Archive(file), _contents_of(store), 0
    began, rows = archive.check()
    with contents.unserved():
        with suppress(Unavailable):  # a store that is being restored may well be broken
            erased = len(store.erased(began))
        store.close()
        contents.replace(batch for batch in archive.batches() if batch.kind != COUNTS)
        put_counts_back(store, takewhile(lambda batch: batch.kind == COUNTS, archive.batches()))
    return Restored(rows, erased)


def _refuse_own(store: Store, file: Path) -> None:
    if isinstance(store, SqliteStore) and file.resolve() == store.path.resolve():
        raise InputError(f"{file} is the store itself; a backup is another file")


def _contents_of(store: Store) -> Contents:
    if isinstance(store, SqliteStore):
        return SqliteContents(store)
    from .redis import RedisContents

    return RedisContents(store)  # pyright: ignore[reportArgumentType]
