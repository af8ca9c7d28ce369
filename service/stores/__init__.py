"""Stored histories, impressions, the feed of live counters and the version pin, in SQLite or Redis."""

import re
from pathlib import Path

from ...models.errors import InputError
from .sqlite.store import SqliteStore
from .store import PIN, Store


def open_store(location: str | None, folder: Path, channel: str | None = None) -> Store:
    """Connects on first use, so a store that is down does not stop the server from starting.

    Its pin is that of the channel.
    """
    if channel is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", channel, re.ASCII):
        raise InputError(f"--channel takes up to 64 letters, digits, dots and dashes, not {channel!r}")
    pin = PIN if channel in (None, "default") else f"{PIN}:{channel}"
    if location is None:
        return SqliteStore(folder / "store.db", pin)
    if location.startswith(("redis://", "rediss://", "unix://")):
        try:
            from .redis.store import RedisStore
        except ImportError as error:
            raise InputError("a Redis store needs the extra `redis`: pip install redis") from error
        return RedisStore(location, pin)
    if not location or "://" in location:
        raise InputError("--store takes the path of a SQLite file, or a redis:// URL")
    return SqliteStore(Path(location), pin)


def named_store(location: str | None, folder: Path | None) -> Store:
    """For a command that needs the model folder only to find its store."""
    if location is None and folder is None:
        raise InputError("name the model folder, or a store with --store")
    return open_store(location, folder or Path())
