"""What the store holds of the users who ask, kept in memory for as long as it is unchanged."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...models.attributes import Value
from ...models.errors import StoreError
from ...models.feed import Erased, Fact, Merged, Retracted, user_key
from ...models.ranker import Ranker
from ...models.requests.history import NO_HISTORY, History
from ...models.scoring.histories import KeptHistory
from ...models.scoring.resolve import NO_ATTRIBUTES
from ...models.stores.store import Store
from .histories import history_for

_GENERATION_BYTES, _GENERATION_SECONDS = 16 << 20, 30
_REMOVAL_SECONDS = 4 * _GENERATION_SECONDS  # longer than any entry that was read before a removal
_REMOVALS = Erased, Retracted
_ENTRY_BYTES = 2_000  # of the objects around the arrays
_EVENT_BYTES = 64  # beside its texts, once it is resolved


class StoredUser(NamedTuple):
    history: History = NO_HISTORY
    attributes: Mapping[str, Value] = NO_ATTRIBUTES


NOBODY = StoredUser()


class _Entry(NamedTuple):
    revision: int
    user: StoredUser
    read_at: float  # when its reading began, on the monotonic clock


class StoredUsers:
    """While the store answers, every use first asks it for the user's revision, so nothing stale is used.

    Entries go by the user's key, and live for two generations unless they are used. Any thread may call it.
    """

    def __init__(self, ranker: Ranker, store: Store) -> None:
        self._ranker, self._store = ranker, store
        self._newer, self._older = dict[int, _Entry](), dict[int, _Entry]()
        self._bytes, self._began = 0, time.monotonic()
        self._removed_at = dict[int, float]()  # by key, when some of a user's events were last removed
        self._removing = threading.Lock()

    def at_once(self, user: str) -> StoredUser | None:
        """The user, if that needs no read of their events and no network; otherwise None."""
        if self._store.is_local:
            with suppress(StoreError):
                return self._kept(user_key(user), self._store.revision(user))
        return None

    def read(self, user: str) -> StoredUser:
        """The user as the store has them now. It blocks, and raises StoreError."""
        read_at = time.monotonic()
        key, revision = user_key(user), self._store.revision(user)  # first, so that it is never the newer
        if found := self._kept(key, revision):
            return found
        attributes = self._store.attributes(user) if self._ranker.settings.has_user_file else NO_ATTRIBUTES
        found = StoredUser(KeptHistory(*history_for(self._ranker, self._store, user)), attributes)
        if revision:
            self._keep(key, _Entry(revision, found, read_at))
        return found

    def last_known(self, user: str) -> StoredUser:
        """The user as they were last read, for when the store is down. Removed events never come back."""
        entry = self._entry(key := user_key(user))
        return entry.user if entry and entry.read_at > self._removed_at.get(key, -math.inf) else NOBODY

    def follow(self, facts: Sequence[Fact]) -> None:
        """Note the users whose events were erased, deleted or moved to another user."""
        keys = [fact.user for fact in facts if isinstance(fact, _REMOVALS)]
        keys += [fact.source for fact in facts if isinstance(fact, Merged)]
        with self._removing:
            self._removed_at |= dict.fromkeys(keys, time.monotonic())

    def age(self) -> None:
        """Call it often, so that an erased user's events leave memory within a minute."""
        if self._bytes > _GENERATION_BYTES or time.monotonic() - self._began > _GENERATION_SECONDS:
            self._newer, self._older, self._bytes, self._began = {}, self._newer, 0, time.monotonic()
            with self._removing:
                oldest = self._began - _REMOVAL_SECONDS
                self._removed_at = {key: at for key, at in self._removed_at.items() if at > oldest}

    def _kept(self, key: int, revision: int | None) -> StoredUser | None:
        if revision == 0:
            return NOBODY
        if not (entry := self._entry(key)) or entry.revision != revision:
            return None
        if key not in self._newer:
            self._keep(key, entry)
        return entry.user

    def _entry(self, key: int) -> _Entry | None:
        return self._newer.get(key) or self._older.get(key)

    def _keep(self, key: int, entry: _Entry) -> None:
        items, actions, times = entry.user.history
        self._newer[key] = entry
        self._bytes += _ENTRY_BYTES + items.data.nbytes + actions.data.nbytes + _EVENT_BYTES * len(times)
        self.age()
