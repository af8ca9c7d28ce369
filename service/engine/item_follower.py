"""Keeping one version's catalogue level with the stored items."""

import logging
import threading

from ...models.requests.items import StoredItem
from ...models.scoring.live_catalogue import LiveCatalogue
from ...models.stores.store import Store

_ITEMS_PER_READ = 5_000
_log = logging.getLogger(__name__)


class ItemFollower:
    def __init__(self, catalogue: LiveCatalogue, store: Store, stopped: threading.Event) -> None:
        self._catalogue, self._store, self._stopped = catalogue, store, stopped
        self._lock, self._revision = threading.Lock(), 0

    def catch_up(self) -> None:
        """Take in all that the store held when this was called. It blocks, and raises StoreError."""
        with self._lock:
            goal = None
            while (goal is None or self._revision < goal) and not self._stopped.is_set():
                stored, reached, newest = self._store.items(self._revision, _ITEMS_PER_READ)
                if newest < self._revision:
                    _log.warning("The store was replaced, so its items are read again")
                    stored, reached = dict.fromkeys(self._catalogue.stored, StoredItem()), 0
                if stored:
                    self._catalogue.take(stored)
                self._revision, goal = reached, min(newest, goal or newest)
