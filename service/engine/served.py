"""One version in service: its ranker, and what keeps its catalogue and counters level with the store."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...models.disk import Lock
from ...models.errors import InputError, RequestError
from ...models.feed import NO_USER, Fact
from ...models.ranker import Ranker
from ...models.requests.rank import Request
from ...models.scoring.resolve import Job
from ...models.storage.versions import mark_served
from ...models.stores import DEFAULT_STORE
from ...models.stores.store import Store
from ..options import ServeOptions
from .follower import Follower
from .item_follower import ItemFollower
from .sample import Sample
from .stored_users import NOBODY, StoredUser, StoredUsers
from .upkeep import Upkeep


class Served:
    """A loaded version, with what follows the store for it. Its methods block."""

    def __init__(self, options: ServeOptions, version: int | None, store: Store) -> None:
        self.ranker = ranker = Ranker.load(
            options.folder,
            version=version,
            device=options.device,
            cache_rows=options.cache_rows,
            history_cache_mb=options.history_cache_mb,
            retrieval=options.retrieval,
            precision=options.precision,
            store=options.store or options.folder / DEFAULT_STORE,
            channel=options.channel,
        )
        ranker.scorer.token_budget = options.max_batch_tokens or ranker.scorer.token_budget
        self._stopped = threading.Event()
        self._store = store
        self.users, self.sample = StoredUsers(ranker, store), Sample(ranker) if ranker.counters else None
        # No bound method: that would be a cycle, and the first version is never collected.
        watch = partial(_tell_of_facts, self.users, self.sample)
        self.follower = ranker.following and Follower(ranker.following, store, self._stopped, watch)
        self.items = ItemFollower(ranker.catalogue, store, self._stopped)
        self.context_keys = set(ranker.settings.context)
        self._folder = options.folder
        self._marked: Lock | None = None
        self._upkeep: Upkeep | None = None

    @property
    def may_hold_erased_users(self) -> bool:
        return bool(self.ranker.knows_users and self.follower and not self.follower.knows_erasures)

    def stored_for(self, request: Request) -> tuple[Request, StoredUser]:
        """The request with what its user was shown among its exclusions, and what is stored of that user."""
        if request.user is None:
            if request.exclude_shown is not None:
                raise RequestError("exclude_shown: needs a `user`")
            return request, NOBODY
        if request.exclude_shown is not None:
            since = min(request.timestamp or math.inf, time.time()) - request.exclude_shown
            request = request._replace(
                exclude=[*request.exclude, *self._store.shown_since(request.user, since)]
            )
        return request, self.users.read(request.user or NO_USER)

    def resolve(self, request: Request) -> Job:
        request, (history, attributes) = self.stored_for(request)
        return self.ranker.resolve(request, history, attributes=attributes)

    def warm_up(self, is_overloaded: Callable[[], bool] = lambda: False) -> None:
        """Compile the counters' code, and take in the stored items and the feed.

        Reading a long feed keeps Python's lock from the event loop, which then falls behind its requests.
        So while the server is overloaded, each read is followed by a rest of the same length.
        """
        worked_until = time.thread_time()

        def rest() -> None:
            nonlocal worked_until
            if is_overloaded():
                self._stopped.wait(time.thread_time() - worked_until)
            worked_until = time.thread_time()

        if self.follower:
            self.follower.warm_up()
        self.items.catch_up()
        if self.follower:
            self.follower.catch_up(rest)

    def catch_up(self, items: bool = True) -> None:
        if items:
            self.items.catch_up()
        if self.follower:
            self.follower.catch_up()

    def keep_up(self, saves: bool) -> None:
        """Start following the store in the background, once the version is live."""
        if not self._upkeep:
            self._upkeep = Upkeep(self.items, self.users, self.follower, self._stopped, saves)
            with suppress(InputError):  # a loaded version outlives its files
                self._marked = mark_served(self._folder, self.ranker.version)

    def size_bytes(self) -> int:
        """The model, and its caches and counters as full as they are now."""
        model, scorer = self.ranker.model, self.ranker.scorer
        counts, words = model.stages.retriever, (model.vocabulary.ids, *filter(None, [model.names]))
        arrays = [model.vectors, *model.network.parameters(), model.vocabulary.slots, *counts.neighbours]
        arrays += [counts.prior, counts.popularity.counts, counts.popularity.order]
        arrays += [array for strings in words for array in (strings.data, strings.starts)]
        arrays += [
            x for source in model.stages.sources.by_name.values() for x in source.save().arrays.values()
        ]
        caches = scorer.table.stats().cache_bytes + scorer.forward.history_stats().size_bytes
        counters = self.follower.counters.size_bytes() if self.follower else 0
        return sum(array.nbytes for array in arrays) + caches + counters

    def close(self) -> None:
        self._stopped.set()
        if self._upkeep:
            self._upkeep.close()
        if self._marked:
            self._marked.release()
        self.ranker.close()


def _tell_of_facts(users: StoredUsers, sample: Sample | None, facts: list[Fact]) -> None:
    users.follow(facts)
    if sample:
        sample.follow(facts)
