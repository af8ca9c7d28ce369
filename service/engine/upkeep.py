"""What a server does for a version in the background: polling, and saving checkpoints."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...models.errors import StoreError
from .follower import Follower
from .item_follower import ItemFollower
from .stored_users import StoredUsers

_POLL_SECONDS, _SAVE_POLL_SECONDS = 0.2, 1.0
_SOONEST_SAVE_SECONDS, _LATEST_SAVE_SECONDS = 30, 3_600
# A checkpoint is due once its rows would have cost about as much to store as it does.
_BYTES_PER_ROW, _FEWEST_ROWS = 100, 100_000
_log = logging.getLogger(__name__)


class Upkeep:
    """A thread for each chore, so that a long save does not delay what other servers have stored."""

    def __init__(
        self,
        items: ItemFollower,
        users: StoredUsers,
        follower: Follower | None,
        stopped: threading.Event,
        saves: bool = True,
    ) -> None:
        def follow_items() -> None:
            users.age()
            with suppress(StoreError):  # the server says once that the store fails
                items.catch_up()

        self._stopped = stopped
        chores = [(follow_items, _POLL_SECONDS, "Rankings miss what is new in the catalogue")]
        if follower:
            complaint = "Rankings miss what is new until the feed can be read"
            chores.append((follower.catch_up, _POLL_SECONDS, complaint))
        if follower and saves:
            chores.append((_Saving(follower).run, _SAVE_POLL_SECONDS, "Checkpoints must wait"))
        self._threads = [
            threading.Thread(target=self._repeat, args=chore, name="jagrank-feed", daemon=True)
            for chore in chores
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Wait for the threads, once `stopped` is set."""
        for thread in self._threads:
            thread.join()

    def _repeat(self, chore: Callable[[], None], seconds: float, complaint: str) -> None:
        failing = False
        while not self._stopped.wait(seconds):
            try:
                chore()
                failing = False
            except Exception as error:
                if not failing:
                    _log.warning("%s: %s", complaint, error, exc_info=not isinstance(error, StoreError))
                failing = True


class _Saving:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._tried_at, self._saved_at = -math.inf, time.monotonic()

    def run(self) -> None:
        now = time.monotonic()
        if self._save_is_due(now):
            self._tried_at = now
            self._follower.save()
            self._saved_at = now

    def _save_is_due(self, now: float) -> bool:
        follower = self._follower
        if not (follower.unsaved_rows or follower.save_soon):
            return False
        return now - self._tried_at >= _SOONEST_SAVE_SECONDS and (
            follower.save_soon
            or follower.unsaved_rows >= max(_FEWEST_ROWS, follower.counters.size_bytes() // _BYTES_PER_ROW)
            or now - self._saved_at >= _LATEST_SAVE_SECONDS
        )
