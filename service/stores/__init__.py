"""Stored histories, impressions, the feed of live counters and the version pin, in SQLite or Redis."""

from pathlib import Path

from ...models.errors import InputError
from .sqlite import SqliteStore
from .store import Store


def open_store(location: str | None, folder: Path) -> Store:
    """Connects on first use, so a store that is down does not stop the server from starting."""
    if location is None:
        return SqliteStore(folder / "store.db")
    if location.startswith(("redis://", "rediss://", "unix://")):
        try:
            from .redis import RedisStore
        except ImportError as error:
            raise InputError("a Redis store needs the extra `redis`: pip install redis") from error
        return RedisStore(location)
    if not location or "://" in location:
        raise InputError("--store takes the path of a SQLite file, or a redis:// URL")
    return SqliteStore(Path(location))
