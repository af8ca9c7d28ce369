"""The world as of one cut: what was counted before it, and the queries that predict what comes after."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property

import numpy as np

from ....kernels.jagged import offsets_of
from ...events import events_to_drop
from ...feed import ANONYMOUS
from ...logs.event_log import context_at, context_of
from ...networks.settings import Settings
from ...scoring.actions import dislike_mask
from ...scoring.batch import NO_ROWS, SHORTLIST, Query
from ...scoring.histories import apart_from_dislikes
from ...scoring.stages import Stages
from ...signals.events import PastEvents, SignedEvents
from ...signals.neighbours import NEARBY, Neighbours
from ...signals.popularity import Popularity
from ...signals.retriever import Blend, Retriever
from ...signals.source import Source
from ...signals.sources import SOURCES
from ..items import spans
from ..options import TrainOptions
from .dataset import Dataset
from .splits import Holdout, learnable

TREND_SHARE = 0.05
_MOST_ITEMS = 500_000  # each source takes 256 to 800 bytes an item
_OF_NEIGHBOURS = "after", "before", "around", "ease", "company"


class Past:
    """Nothing here reads a hidden event, except as the history of a later target."""

    def __init__(self, data: Dataset, holdout: Holdout, settings: Settings, options: TrainOptions) -> None:
        self.data, self.settings, self._options = data, settings, options
        self.ends, self.targets = holdout
        self._visible, self._offsets = data.between(data.offsets[:-1], self.ends)
        self._wanted = self._visible[data.wanted[self._visible]]
        self.frequencies = self._tally(self._visible)
        self.known = (self.frequencies > 0) | data.items.listed
        counts = self._tally(self._wanted)
        order = np.argsort(-counts, kind="stable")
        self.popularity = Popularity(counts, order[self.known[order]])
        self._sources: dict[str, Source | None] = {}

    @cached_property
    def item_signals(self) -> np.ndarray:
        """[items, 2]: the logs of each item's counts, over all events and over the newest."""
        moments = self.data.moments[self._wanted]
        newest = NO_ROWS
        if self.data.timed and len(moments):
            newest = self._wanted[moments >= np.quantile(moments, 1 - TREND_SHARE)]
        return np.log1p(np.stack([self.popularity.counts, self._tally(newest)], 1), dtype=np.float32)

    def sampled(self, most: int) -> "Past":
        """This past, with a random `most` of its targets."""
        past = copy(self)
        past.targets = np.sort(np.random.default_rng(0).permutation(self.targets)[:most])
        return past

    @cached_property
    def is_learnable(self) -> bool:
        return len(learnable(self.data, self.ends)) > 0

    @cached_property
    def events(self) -> PastEvents:
        data = self.data
        items, wanted = data.events.items[self._visible], data.wanted[self._visible]
        return PastEvents(
            items,
            data.events.actions[self._visible],
            self._offsets,
            wanted,
            len(self.known),
            data.items.descriptions,
            data.items.rarities,
            context_of(data.context, self._visible),
            data.user_keys,
            data.user_file,
            self._with_dislikes() if data.dislikes else None,
        )

    def _with_dislikes(self) -> SignedEvents:
        data, sizes = self.data, self.ends - self.data.offsets[:-1]
        events = spans(data.offsets[:-1], sizes)
        return SignedEvents(
            data.events.items[events], offsets_of(sizes), data.wanted[events], data.disliked[events]
        )

    def source(self, name: str) -> Source | None:
        """One of SOURCES, fitted on these events; or None if they or the options do not allow it."""
        options = self._options
        left_out = "neighbours" in options.without and name in _OF_NEIGHBOURS
        too_large = len(self.known) > _MOST_ITEMS and name != "dislikes"
        if left_out or too_large or (name, options.effort) == ("ease", "quick"):
            return None
        if name not in self._sources:
            self._sources[name] = SOURCES[name].fit(name, self.events)
        return self._sources[name]

    def sources(self, names: Iterable[str] = SOURCES) -> dict[str, Source]:
        return {name: source for name in names if (source := self.source(name))}

    def retriever(self, blend: Blend) -> Retriever:
        data, predicted = self.data, len(self.settings.predicted)
        outcomes = data.outcomes[spans(data.offsets[:-1], self.ends - data.offsets[:-1])]
        actions = 1 + np.bincount(outcomes[outcomes >= 0], minlength=predicted)[:predicted]
        prior = np.where(self.known, self.item_signals @ [blend.popularity, blend.trend], -np.inf)
        return Retriever(
            self.popularity, actions / actions.sum(), self._neighbours, prior.astype("f4"), blend
        )

    def blended(self, blend: Blend) -> Stages:
        """The version whose head is this blend."""
        predicted = self.settings.predicted
        return Stages.blended(self.retriever(blend), predicted if len(predicted) > 1 else ())

    def queries(self, shortlist: int = SHORTLIST) -> Iterator[Query]:
        """One for each target, as the server would make it from the events before that target."""
        data, is_dislike = self.data, dislike_mask(self.settings)
        usable = (data.counted | data.disliked) & self.known[data.events.items]
        for user, target in zip(data.owners(self.targets), self.targets, strict=True):
            start = data.offsets[user]
            seen = data.events.items[start:target]
            kept = start + np.flatnonzero(usable[start:target])
            events = data.events.take(kept[events_to_drop(len(kept), self.settings.max_history) :])
            history, dislikes = apart_from_dislikes(events, is_dislike)
            yield Query(
                history,
                None,
                excluded=seen if self.settings.exclude_seen else NO_ROWS,
                shortlist=shortlist,
                dislikes=dislikes,
                user=int(data.user_keys[user]) if data.user_file else ANONYMOUS,
                context=context_at(data.context, target),
            )

    @property
    def answers(self) -> np.ndarray:
        return self.data.events.items[self.targets]

    @property
    def history_lengths(self) -> np.ndarray:
        return self.targets - self.data.offsets[self.data.owners(self.targets)]

    @cached_property
    def _neighbours(self) -> Neighbours:
        if "neighbours" in self._options.without:
            return Neighbours.none(len(self.known))
        return self.events.neighbours(NEARBY)

    def _tally(self, events: np.ndarray) -> np.ndarray:
        return np.bincount(self.data.events.items[events], minlength=len(self.data.items.vocabulary))
