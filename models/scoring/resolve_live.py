"""From a request to its signals, for an impression version. An id needs no table row to get a score."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...kernels.jit import cached_jit
from ..catalogue.vocabulary import UNKNOWN, Vocabulary, keys_of, subset, texts_at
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
from .resolve import Job, Resolver, distinct_known, need_sorting, weight_vector


class LiveResolver(Resolver):
    def __init__(
        self, vocabulary: Vocabulary, settings: Settings, counters: LiveCounters, networked: np.ndarray
    ) -> None:
        super().__init__(vocabulary, settings)
        self._counters, self._networked = counters, networked
        self._ever_shown = counters.names.index(f"item: shows {EVER}")

    def resolve(self, request: Request) -> Job:
        counters, context, named = self._counters, request.context or {}, request.candidates
        counters.layout.require_known("context", context)
        weights = weight_vector(request.weights, counters.layout.labels)
        user = ANONYMOUS if request.user is None else user_key(request.user)
        moment = counters.newest if request.timestamp is None else request.timestamp
        codes = np.array(counters.layout.codes(context), np.int64)
        sent, strange = self._entries(request.history, moment)

        excluded = keys_of(Strings.of(request.exclude)) if request.exclude else NO_ROWS
        by_default = named is None and self._settings.exclude_seen
        if by_default if request.exclude_seen is None else request.exclude_seen:
            seen = counters.read(user, moment, codes, NO_ROWS, NO_ROWS, sent).history["key"]
            excluded = np.concatenate([excluded, seen])
        top_k = request.top_k or (DEFAULT_TOP_K if named is None else None)
        ids = self._shortlist(max(SHORTLIST, top_k or 0), excluded, moment) if named is None else named
        keys, places, _ = distinct_known(keys_of(ids), excluded)
        ids = ids if len(keys) == len(ids) else subset(ids, places)
        rows = self._vocabulary.find(ids)

        reading = counters.read(user, moment, codes, keys, rows, sent)
        used = min(len(reading.history), MAX_HISTORY)
        use = HistoryUse(used, 0, len(reading.history) - used + reading.forgotten)
        unknown = np.count_nonzero(reading.signals[rows == UNKNOWN, self._ever_shown] == 0)
        counts = (0, 0) if named is None else (len(keys), int(unknown))
        query = live_query(reading, rows, moment, self._networked, self._settings.max_history)
        return Job(query, [], top_k, weights, use, *counts, (ids, rows), strange)

    def _entries(self, history: History, moment: float) -> tuple[Entries, Sequence[str]]:
        """Newest first. An event with no action, or another one than a label, counts as the first label."""
        if not len(history.items):
            return NO_ENTRIES, ()
        actions, strange = self.action_numbers(history.actions)
        entries = np.zeros(len(history.items), ENTRY)
        entries["key"], entries["row"] = keys_of(history.items), self._vocabulary.find(history.items)
        entries["clock"] = np.nan_to_num(history.times, nan=moment) + EPOCH
        entries["labels"] = 1 << np.maximum(actions - 1, 0)
        order = history.times.argsort(kind="stable") if need_sorting(history.times) else slice(None)
        return entries[order][::-1].copy(), strange

    @cached_property
    def _catalogue_keys(self) -> np.ndarray:
        return keys_of(self._vocabulary.ids)

    def _shortlist(self, size: int, excluded: np.ndarray, moment: float) -> Strings:
        """The liveliest items, of the catalogue and of those that have been shown since training."""
        newcomers, items = self._counters.newcomers(), len(self._vocabulary)
        keys = np.concatenate([self._catalogue_keys, np.fromiter(newcomers, np.int64, len(newcomers))])
        liveliness = self._counters.liveliness(keys, moment)
        least = np.partition(liveliness, cut := max(0, len(keys) - size - len(excluded)))[cut]
        best = np.flatnonzero(liveliness >= least)
        best = best[~np.isin(keys[best], excluded)]
        best = best[np.lexsort([keys[best], -liveliness[best]])[:size]]
        known = texts_at(self._vocabulary.ids, best[best < items])
        return Strings.of(known + [newcomers[key] for key in keys[best[best >= items]].tolist()])


def live_query(
    reading: Reading, rows: np.ndarray, moment: float, networked: np.ndarray, max_history: int
) -> Query:
    """The network gets the part of the history and of the candidates that it knows."""
    events, candidates, places = _for_network(reading.history, rows, networked, min(max_history, MAX_HISTORY))
    history = Events(events[0], events[1], events[2])
    return Query(history, candidates, int(moment // 1), signals=reading.signals, networked=places)


@cached_jit
def _for_network(history: Entries, rows: Any, networked: Any, max_history: int) -> tuple[Any, Any, Any]:
    places, known = np.empty(len(rows), np.int64), 0
    for index in range(len(rows)):
        places[known] = index
        known += rows[index] != UNKNOWN and networked[rows[index]]
    events, first = np.empty((3, max_history), np.int64), max_history
    for index in range(min(len(history), MAX_HISTORY) if known else 0):
        entry = history[index]
        if first and entry.row != UNKNOWN and networked[entry.row]:
            first, action = first - 1, 0
            while entry.labels >> action:  # the last of its labels
                action += 1
            events[0, first], events[1, first], events[2, first] = (
                entry.row,
                action,
                np.floor(entry.clock - EPOCH),
            )
    return events[:, first:].copy(), rows[places[:known]], places[:known]
