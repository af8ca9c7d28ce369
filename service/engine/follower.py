"""Keeping one version's live counters level with the store's feed."""

import logging
import threading
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Mapping

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ...models.feed import REPEATED, Erased, Fact, Shown
from ...models.signals.following import Following
from ...models.stores.store import SPAN, Store

_FACTS_PER_READ = 500  # rankings wait while these are counted
_log = logging.getLogger(__name__)


class Follower:
    """The counters always hold exactly the feed up to `position`, so nothing counts twice.

    Any thread may call the methods. They block, and raise StoreError.
    """

    def __init__(
        self,
        following: Following,
        store: Store,
        stopped: threading.Event | None = None,
        watch: Callable[[list[Fact]], None] | None = None,
    ) -> None:
        """`watch` sees each fact that is counted."""
        self.counters, self._following, self._store = following.counts, following, store
        self._lock, self._started = threading.Lock(), False
        self._stopped = stopped or threading.Event()  # cuts a long catch-up short
        self._watch = watch
        self.position = 0
        self.knows_erasures = False  # until then, the counters may hold erased users
        self.unsaved_rows = 0
        self.save_soon = False  # the store's checkpoint is unsound, or holds an erased user's counts
        self.last_impression = time.monotonic()

    def warm_up(self) -> None:
        with self._lock:
            self.counters.compile()

    def catch_up(self, between_reads: Callable[[], None] = lambda: None) -> None:
        """Count all that the store held when this was called."""
        with self._lock:
            goal, spans = None, None
            while (goal is None or self.position < goal) and not self._stopped.is_set():
                if not self._started:
                    self._start()
                facts, reached, newest = self._store.feed(self.position, _FACTS_PER_READ)
                if newest < self.position:
                    _log.warning("The store was replaced, so the counters start again")
                    self._started, goal, spans = False, None, None
                    continue
                if goal is not None and not facts:
                    reached = goal
                if missed := reached - len(facts) - self.position:
                    self._pass_over(missed)
                self.position, goal = reached, newest if goal is None else goal
                self._count(facts)
                between_reads()
                if goal - self.position > SPAN:
                    if spans is None:
                        spans = self._store.spans_since(self._following.boundary.start)
                    self._skip_to_next(spans, goal)
            self.knows_erasures |= not self._stopped.is_set()

    def save(self) -> None:
        """Counting waits only for the copy."""
        with self._lock:
            if not self._started:  # the counts are another store's
                return
            arrays = {name: array.copy() for name, array in self.counters.contents().items()}
            position, rows, soon = self.position, self.unsaved_rows, self.save_soon
            self.unsaved_rows, self.save_soon = 0, False
        try:
            data = safetensors.numpy.save(arrays | {"checksum": _checksum(arrays, position)})
            del arrays
            self._store.save_counts(self._following.token, position, data)
        except Exception:
            with self._lock:
                self.unsaved_rows += rows
                self.save_soon |= soon
            raise

    def _skip_to_next(self, spans: list[int], goal: int) -> None:
        """Only these spans hold facts that came after the training log, so the others need no reading."""
        at = bisect_left(spans, (self.position + 1) // SPAN)
        self.position = max(self.position, min(goal, spans[at] * SPAN - 1) if at < len(spans) else goal)

    def _start(self) -> None:
        erasures = self._store.erasures()
        if (position := self._restore_checkpoint()) is None:
            if self.position:  # or else they are the snapshot still
                self.counters.restore(self._following.snapshot)
            self.counters.erase(erasures)
        else:
            self.counters.erase_features(erasures)  # a checkpoint holds only counts
        self.position, self.unsaved_rows, self._started = position or 0, 0, True

    def _restore_checkpoint(self) -> int | None:
        """Load the stored checkpoint, if it is sound, and return its position in the feed."""
        if not (saved := self._store.saved_counts(self._following.token)):
            return None
        position, data = saved
        try:
            if self._store.feed(position, 1).newest < position:
                raise ValueError("it is ahead of the feed")
            arrays = safetensors.numpy.load(data)
            if not np.array_equal(arrays.pop("checksum"), _checksum(arrays, position)):
                raise ValueError("its checksum is wrong")
            self.counters.restore(arrays)
        except (SafetensorError, ValueError, KeyError) as error:
            _log.warning("The counters' checkpoint is passed over, and the feed is read instead: %s", error)
            self.save_soon = True
            return None
        return position

    def _pass_over(self, missed: int) -> None:
        """Erasures may be among the entries that expired, and those must not be lost."""
        if self.position:
            self.counters.erase(erasures := self._store.erasures())
            self.save_soon |= bool(erasures)
        # A new version on an old store always meets a gap, which its training log should cover.
        level = logging.WARNING if self.position else logging.INFO
        _log.log(level, "%d entries of the feed expired before this version could count them", missed)

    def _count(self, facts: list[Fact]) -> None:
        self.counters.follow([fact for fact in facts if fact.user != REPEATED])
        if self._watch:
            self._watch(facts)
        sizes = [len(fact.items) for fact in facts if isinstance(fact, Shown)]
        self.unsaved_rows += len(facts) + sum(sizes)
        self.save_soon |= any(isinstance(fact, Erased) for fact in facts)
        if sizes:
            self.last_impression = time.monotonic()


def _checksum(arrays: Mapping[str, np.ndarray], position: int) -> np.ndarray:
    return np.array([position, *(zlib.crc32(arrays[name].data) for name in sorted(arrays))], np.int64)
