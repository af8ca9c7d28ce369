"""The versions that serve together, and which of them answers a request."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from ...models.errors import InputError
from ...models.requests.forms import require_object
from ...models.requests.rank import Request
from ...models.stores.pins import UNPINNED, Pin
from ...models.stores.store import Store
from ..errors import NotFound
from ..options import ServeOptions
from .served import Served

_log = logging.getLogger(__name__)


class Lineup:
    """It never changes. The server and the offline commands both go by it, so they give the same answers."""

    def __init__(self, members: Mapping[int, Served], pin: Pin = UNPINNED, passed_over: bool = False) -> None:
        self.members, self.shares, self.passed_over, self._pin = members, pin.shares, passed_over, pin
        self.main = members.get(pin.version or 0) or members[min(members)]
        self.counts_events = any(served.follower for served in members.values())
        self._context_keys = {key for served in members.values() for key in served.context_keys}
        self.feature_names = {name for served in members.values() for name in served.ranker.feature_names}
        self.reads_search = any(served.ranker.reads_search for served in members.values())

    @staticmethod
    def first(options: ServeOptions, pin: Pin, store: Store) -> Lineup:
        """The version in the options; or what is pinned, as far as it loads; or with no pin, the newest."""
        if options.version is not None or not pin.versions:
            served = Served(options, options.version, store)
            return Lineup({served.ranker.version: served})
        members, failures = dict[int, Served](), list[str]()
        for version in pin.versions:
            try:
                members[version] = Served(options, version, store)
            except InputError as error:
                failures.append(str(error))
        if not failures:
            return Lineup(members, pin)
        if not members:
            raise InputError(f"the pinned version cannot be used: {failures[0]}; name another with --version")
        _log.warning("The split is passed over: %s", failures[0])
        main = members.get(pin.version or 0) or next(iter(members.values()))
        for other in set(members.values()) - {main}:
            other.close()
        return Lineup({main.ranker.version: main}, passed_over=True)

    def member(self, user: str | None, version: int | None = None) -> Served:
        """The one that is named, or else the user's."""
        if version is None:
            return self.members[self._pin.version_for(user) or 0] if self.shares else self.main
        if version not in self.members:
            live = ", ".join(map(str, self.members))
            raise NotFound(f"model_version: version {version} is not being served, only {live}")
        return self.members[version]

    def context_for(self, served: Served, context: dict[str, str]) -> dict[str, str]:
        """A caller cannot know which version will answer, so a key that only others read is no mistake."""
        others = self._context_keys - served.context_keys
        return {key: value for key, value in context.items() if key not in others}

    def require_known_context(self, place: str, context: dict[str, str], version: int) -> None:
        """Check an impression's context.

        A next-item version keeps any key, for a first impression version to learn from.
        The keys of a version that is no longer live are unknown, so none of its impressions is refused.
        """
        if version in self.members and all(served.ranker.counters for served in self.members.values()):
            require_object(place, context, sorted(self._context_keys))

    def require_known_features(self, place: str, features: dict[str, list[Any]], version: int) -> None:
        """Check an impression's features.

        Where no live version reads features, any are kept to learn from.
        """
        if version in self.members and self.feature_names:
            require_object(place, features, sorted(self.feature_names))
            for ranker in (served.ranker for served in self.members.values()):
                own = {name: features[name] for name in ranker.feature_names if name in features}
                if own and (source := ranker.scorer.stages.features):
                    source.coded(own, len(next(iter(own.values()))), place)

    def route(self, request: Request) -> tuple[Served, Request]:
        served = self.member(request.user, request.model_version)
        if self.shares and request.context:
            request = request._replace(context=self.context_for(served, request.context))
        if self.shares and (request.features or (request.search and self.reads_search)):
            request = served.ranker.without_unread(request, self.feature_names)
        return served, request

    def new_among(self, ids: list[str]) -> set[str]:
        """The stored items that some next-item version was not trained on."""
        catalogues = (x.ranker.catalogue for x in self.members.values() if not x.ranker.counters)
        return {ids[at] for catalogue in catalogues for at in catalogue.new_among(ids)}

    def __str__(self) -> str:
        if not self.shares:
            return f"version {self.main.ranker.version}"
        sizes = {version: served.size_bytes() / 2**20 for version, served in self.members.items()}
        parts = (f"version {n} to {share:.1%} ({sizes[n]:,.1f} MiB)" for n, share in self.shares.items())
        return f"{', '.join(parts)}; {sum(sizes.values()):,.1f} MiB in all, and more as caches fill"
