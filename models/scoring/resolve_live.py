"""From a request to its signals, for an impression version. An id needs no table row to get a score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...kernels.jit import cached_jit
from ..catalogue.listing import Listing
from ..catalogue.selection import Selection
from ..catalogue.vocabulary import UNKNOWN, keys_of, subset, texts_at
from ..feed import ANONYMOUS, user_key
from ..networks.history import Events
from ..networks.settings import Settings
from ..requests.history import History
from ..requests.rank import DEFAULT_TOP_K, Request
from ..requests.ranking import HistoryUse
from ..signals.counters.recent import ENTRY, Entries
from ..signals.counters.state import MAX_HISTORY
from ..signals.counters.tally import EPOCH, EVER
from ..signals.live import NO_ENTRIES, LiveCounters, Reading
from ..strings import Strings
from .batch import NO_ROWS, SHORTLIST, Query
from .live_catalogue import LiveCatalogue
from .resolve import Job, Resolver, distinct_known, need_sorting, weight_vector

_UNTRIED_SHARE = 0.2  # of a shortlist, for stored items that have never been shown


class LiveResolver(Resolver):
    def __init__(
        self, catalogue: LiveCatalogue, settings: Settings, counters: LiveCounters, networked: np.ndarray
    ) -> None:
        super().__init__(catalogue, settings)
        # The last entry stands for every new item.
        self._counters, self._networked = counters, np.append(networked, networked.any())
        self._ever_shown = counters.names.index(f"item: shows {EVER}")
        self._keys = NO_ROWS  # of the catalogue's rows, once a shortlist has needed them

    def _for_history(self, request: Request, without: str | None, listing: Listing) -> Job:
        counters, context, named = self._counters, request.context or {}, request.candidates
        counters.layout.require_known("context", context)
        weights, selection = (
            weight_vector(request.weights, counters.layout.labels),
            Selection.of(listing, request),
        )
        user = ANONYMOUS if request.user is None else user_key(request.user)
        moment = counters.newest if request.timestamp is None else request.timestamp
        codes = np.array(counters.layout.codes(context), np.int64)
        sent, strange = self._entries(request.history, moment, listing)

        excluded = keys_of(Strings.of(request.exclude)) if request.exclude else NO_ROWS
        by_default = named is None and self._settings.exclude_seen
        if by_default if request.exclude_seen is None else request.exclude_seen:
            seen = counters.read(user, moment, codes, NO_ROWS, NO_ROWS, sent).history["key"]
            excluded = np.concatenate([excluded, seen])
        top_k = request.top_k or (DEFAULT_TOP_K if named is None else None)
        ids = (
            self._shortlist(selection or Selection(listing), top_k or 1, excluded, moment)
            if named is None
            else named
        )
        keys, places, _ = distinct_known(keys_of(ids), excluded)
        rows, gains = listing.find(ids)[places], None
        if selection:
            allowed = (gains := selection.gains(rows)) != -np.inf
            keys, places, rows, gains = (x[allowed] for x in (keys, places, rows, gains))
        ids = ids if len(keys) == len(ids) else subset(ids, places)

        left_out = 0 if without is None else int(keys_of(Strings.of([without]))[0])
        reading = counters.read(user, moment, codes, keys, rows, sent, left_out)
        used = min(len(reading.history), MAX_HISTORY)
        use = HistoryUse(used, 0, len(reading.history) - used + reading.forgotten)
        unknown = np.count_nonzero(reading.signals[rows == UNKNOWN, self._ever_shown] == 0)
        counts = (0, 0) if named is None else (len(keys), int(unknown))
        query = live_query(reading, rows, moment, self._networked, self._settings.max_history, selection)
        explained = (
            (request, self._ids_of(reading.history[:used], request, listing)) if request.explain else None
        )
        return Job(query, listing, top_k, weights, use, (), *counts, (ids, rows), strange, gains, explained)

    def _entries(self, history: History, moment: float, listing: Listing) -> tuple[Entries, Sequence[str]]:
        """Newest first. An event with no action, or another one than a label, counts as the first label."""
        if not len(history.items):
            return NO_ENTRIES, ()
        actions, strange = self.action_numbers(history.actions)
        entries = np.zeros(len(history.items), ENTRY)
        entries["key"], entries["row"] = keys_of(history.items), listing.find(history.items)
        entries["clock"] = np.nan_to_num(history.times, nan=moment) + EPOCH
        entries["labels"] = 1 << np.maximum(actions - 1, 0)
        order = history.times.argsort(kind="stable") if need_sorting(history.times) else slice(None)
        return entries[order][::-1].copy(), strange

    def _ids_of(self, history: Entries, request: Request, listing: Listing) -> list[str]:
        """Its distinct items. The counters keep only keys, so an id that they have forgotten is left out."""
        rows = history["row"].astype(np.int64)
        ids = request.history.items.tolist() + texts_at(
            listing.vocabulary.ids, rows[(rows >= 0) & (rows < len(listing))]
        )
        by_key = self._counters.newcomers() | dict(zip(keys_of(Strings.of(ids)).tolist(), ids, strict=True))
        return [by_key[key] for key in dict.fromkeys(history["key"].tolist()) if key in by_key]

    def _shortlist(self, selection: Selection, top_k: int, excluded: np.ndarray, moment: float) -> Strings:
        """The liveliest items, of the catalogue and of those that have been shown since training."""
        listing, size, others = selection.listing, max(SHORTLIST, top_k), self._counters.newcomers()
        if len(self._keys) < (items := len(listing)):
            self._keys = keys_of(listing.vocabulary.ids)
        unlisted = np.fromiter(others, np.int64, len(others))
        if items > self._catalogue.trained:
            unlisted = unlisted[listing.find(Strings.of(others.values())) == UNKNOWN]
        keys = np.concatenate([self._keys[:items], unlisted])
        rows = np.where(np.arange(len(keys)) < items, np.arange(len(keys)), UNKNOWN)

        merits = self._counters.liveliness(keys, moment)
        if (untried := (merits == 0) & (rows >= self._catalogue.trained)).any():
            merits[untried] = _least_of_best(merits, int(size * (1 - _UNTRIED_SHARE)))
        merits = np.log(merits + 1e-30) + selection.gains(rows)

        def best(count: int) -> np.ndarray:
            found = np.flatnonzero(
                (merits >= _least_of_best(merits, count + len(excluded))) & (merits != -np.inf)
            )
            found = found[~np.isin(keys[found], excluded)]
            return found[np.lexsort([keys[found], -merits[found]])[:count]]

        found = selection.shortlist(best, size, top_k, rows)
        known = texts_at(listing.vocabulary.ids, found[found < items])
        return Strings.of(known + [others[key] for key in keys[found[found >= items]].tolist()])


def _least_of_best(values: np.ndarray, count: int) -> float:
    return np.partition(values, cut := max(0, len(values) - count))[cut]


def live_query(
    reading: Reading,
    rows: np.ndarray,
    moment: float,
    networked: np.ndarray,
    max_history: int,
    selection: Selection | None = None,
) -> Query:
    """The network gets the part of the history and of the candidates that it knows."""
    events, candidates, places = _for_network(reading.history, rows, networked, min(max_history, MAX_HISTORY))
    history = Events(events[0], events[1], events[2])
    return Query(
        history, candidates, int(moment // 1), signals=reading.signals, networked=places, selection=selection
    )


@cached_jit
def _for_network(history: Entries, rows: Any, networked: Any, max_history: int) -> tuple[Any, Any, Any]:
    places, known, last = np.empty(len(rows), np.int64), 0, len(networked) - 1
    for index in range(len(rows)):
        places[known] = index
        known += rows[index] != UNKNOWN and networked[min(rows[index], last)]
    events, first = np.empty((3, max_history), np.int64), max_history
    for index in range(min(len(history), MAX_HISTORY) if known else 0):
        entry = history[index]
        if first and entry.row != UNKNOWN and networked[min(entry.row, last)]:
            first, action = first - 1, 0
            while entry.labels >> action:  # the last of its labels
                action += 1
            events[0, first], events[1, first], events[2, first] = (
                entry.row,
                action,
                np.floor(entry.clock - EPOCH),
            )
    return events[:, first:].copy(), rows[places[:known]], places[:known]
