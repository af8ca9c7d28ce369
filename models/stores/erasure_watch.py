"""Telling a process that is no server of the erasures in its model folder's store."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..feed import Erasures
from . import open_store
from .finding import find_location
from .store import Store

_POLL_SECONDS = 0.2
_OVERLAP_SECONDS = 600  # the clocks of the servers that erase may differ


class ErasureWatch:
    def __init__(self, location: str | None, folder: Path, erase: Callable[[Erasures], None]) -> None:
        """`erase` may get an erasure more than once."""
        self._location, self._folder, self._erase = location, folder, erase
        self._store: Store | None = None
        self._lock, self._read_at, self._since = threading.Lock(), -math.inf, -math.inf

    def catch_up(self) -> None:
        """Reads the store unless it has just done so. Raises StoreError."""
        with self._lock:
            if (now := time.monotonic()) < self._read_at + _POLL_SECONDS:
                return
            self._store = self._store or open_store(find_location(self._location, self._folder), self._folder)
            asked_at = time.time()
            if erasures := self._store.erasures(self._since):
                self._erase(erasures)
            self._read_at, self._since = now, asked_at - _OVERLAP_SECONDS

    def close(self) -> None:
        if self._store:
            self._store.close()
