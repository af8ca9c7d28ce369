"""Stored histories, impressions, items, erasures and pins, in SQLite or Redis."""

from pathlib import Path

from ..errors import InputError
from .sqlite.file import files_of
from .sqlite.store import SqliteStore
from .store import Store

DEFAULT_STORE = "store.db"  # in the model folder


def open_store(location: str | None, folder: Path, *, require_durable: bool = False) -> Store:
    """Connects on first use. With `require_durable`, a Redis that can lose writes raises LossyStore."""
    if location is None:
        return SqliteStore(folder / DEFAULT_STORE)
    if is_redis(location):
        try:
            from .redis.store import RedisStore
        except ImportError as error:
            raise InputError("a Redis store needs the extra `redis`: pip install redis") from error
        return RedisStore(location, require_durable)
    if not location or "://" in location:
        raise InputError("--store takes the path of a SQLite file, or a redis:// URL")
    return SqliteStore(Path(location))


def own_files(store: Store) -> list[Path]:
    """The files that a store keeps on this machine."""
    return files_of(store.path.resolve()) if isinstance(store, SqliteStore) else []


def is_redis(location: str) -> bool:
    return location.startswith(("redis://", "rediss://", "unix://"))
