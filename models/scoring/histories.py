"""From the events of a request and of the store to one history, in terms of table rows."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit, subroutine
from ..catalogue.listing import Listing
from ..catalogue.vocabulary import UNKNOWN, Vocabulary, keys_of, texts_at
from ..events import NO_ACTION, NO_TIME, action_name, events_to_drop
from ..networks.history import Events
from ..networks.settings import Settings
from ..requests.history import History
from ..requests.ranking import HistoryUse
from ..signals.counters.layout import Layout
from ..signals.counters.recent import ENTRY, Entries
from ..signals.counters.state import MAX_HISTORY
from ..signals.counters.tally import EPOCH
from ..strings import Strings
from .actions import action_number
from .batch import NO_ROWS

subroutine(events_to_drop)

UNDATED = -EPOCH  # the moment of a stored event that has no time, which comes before all others
_ALL_KNOWN = np.ones(1, bool)


class ResolvedHistory(NamedTuple):
    seen: np.ndarray  # every event's row, or UNKNOWN
    newest: Events  # those that are used, with the dislikes
    events: Events  # the same without them
    dislikes: np.ndarray  # as in a query
    use: HistoryUse
    unknown_actions: Sequence[str]


class KeptHistory(History):
    """A history that many requests use, and so is resolved only once for each state of the catalogue."""

    # The reference is weak, or a cache of histories would keep every earlier state in memory.
    _resolved: tuple[weakref.ref[Listing], ResolvedHistory] | None = None

    def resolved(
        self, listing: Listing, resolve: Callable[[History, Listing], ResolvedHistory]
    ) -> ResolvedHistory:
        if not (found := self._resolved) or found[0]() is not listing:
            found = self._resolved = weakref.ref(listing), resolve(self, listing)
        return found[1]


class ActionNumbers:
    """Numbers a version's actions from 1, however they are spelled."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        numbers = {name: number for number, name in enumerate(settings.actions, 1)}
        # The usual spellings are looked up in compiled code.
        pointed = {f"{name}.0": n for name, n in numbers.items() if action_name(f"{name}.0") == name}
        self._by_spelling = {"": NO_ACTION} | numbers | pointed
        self._spellings = Vocabulary.of(self._by_spelling)
        self._numbers = np.array(list(self._by_spelling.values()))

    def of(self, actions: Strings) -> tuple[np.ndarray, Sequence[str]]:
        """Also gives the spellings that the version ignores, whose number is UNKNOWN."""
        numbers = self._spellings.find(actions)
        if not _renumber(numbers, self._numbers):
            return numbers, ()
        others = np.flatnonzero(numbers == UNKNOWN)
        texts = texts_at(actions, others)
        by_text = {text: action_number(self._settings, text) for text in set(texts)}
        numbers[others] = [by_text[text] for text in texts]
        return numbers, [text for text in texts if by_text[text] == UNKNOWN]


def newest_events(
    rows: np.ndarray, actions: np.ndarray, times: np.ndarray, max_history: int
) -> tuple[Events, HistoryUse]:
    """The newest events of known items, in time order if all have a time."""
    if _need_sorting(times):
        order = np.argsort(times, kind="stable")
        rows, actions, times = rows[order], actions[order], times[order]
    kept, unknown, dropped = _keep(rows, actions, times, max_history)
    return Events(kept[0], kept[1], kept[2]), HistoryUse(kept.shape[1], unknown, dropped)


def as_entries(
    history: History, actions: np.ndarray, undated: float, listing: Listing, layout: Layout
) -> Entries:
    """A history as the live counters read it, newest first. `actions` are the events' numbers, or UNKNOWN."""
    times = np.where(np.isnan(history.times), undated, history.times)
    entries = entries_of(keys_of(history.items), listing.find(history.items), actions, times, layout)
    order = history.times.argsort(kind="stable") if _need_sorting(history.times) else np.arange(len(times))
    return entries.take(order[actions[order] != UNKNOWN][::-1])


def entries_of(
    keys: np.ndarray, rows: np.ndarray, actions: np.ndarray, times: np.ndarray, layout: Layout
) -> Entries:
    """A version numbers its labels first among its actions."""
    entries = np.zeros(len(keys), ENTRY)
    _fill(entries, keys, rows, actions, times, len(layout.labels), layout.no_action_is_label)
    return entries


def events_of(history: Entries, known: np.ndarray | None, max_history: int) -> Events:
    """Of entries, newest first, those whose items are `known`, as for `NetworkOutputs`."""
    window = history[: max(max_history, MAX_HISTORY)]
    items, actions, times = _known_events(window, _ALL_KNOWN if known is None else known, max_history)
    return Events(items, actions, times)


def apart_from_dislikes(events: Events, is_dislike: np.ndarray | None) -> tuple[Events, np.ndarray]:
    """The other events, and a query's `dislikes`. is_dislike: by an action's number, if any action is."""
    if is_dislike is None:
        return events, NO_ROWS
    others, signed = _split_by_sign(*events, is_dislike)
    return (Events(others[0], others[1], others[2]), signed) if len(signed) else (events, signed)


@cached_jit
def _split_by_sign(
    items: np.ndarray, actions: np.ndarray, times: np.ndarray, is_dislike: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    dislikes = 0
    for action in actions:
        dislikes += is_dislike[action]
    count = len(items) if dislikes else 0
    others, signed, kept = np.empty((3, count - dislikes), np.int64), np.empty(count, np.int64), 0
    for at in range(count):
        signed[at] = ~items[at] if is_dislike[actions[at]] else items[at]
        if signed[at] >= 0:
            others[0, kept], others[1, kept], others[2, kept] = items[at], actions[at], times[at]
            kept += 1
    return others, signed


@cached_jit
def _fill(
    entries: Entries,
    keys: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    times: np.ndarray,
    labels: int,
    no_action_is_label: bool,
) -> None:
    for index in range(len(entries)):
        entry, action = entries[index], actions[index]
        entry.key, entry.row, entry.clock = keys[index], rows[index], times[index] + EPOCH
        if action == NO_ACTION:
            entry.labels = int(no_action_is_label)
        elif action != UNKNOWN:
            entry.labels = 1 << action - 1 if action <= labels else -action


@cached_jit
def _known_events(
    history: Entries, known: np.ndarray, max_history: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first = room = min(max_history, len(history))
    events = np.empty((3, room), np.int64)
    for index in range(len(history)):
        entry = history[index]
        if first and entry.row != UNKNOWN and known[min(entry.row, len(known) - 1)]:
            first, action = first - 1, max(0, -entry.labels)
            while entry.labels > 0 and entry.labels >> action:  # the last of its labels
                action += 1
            events[0, first], events[1, first] = entry.row, action
            events[2, first] = np.int64(np.floor(entry.clock - EPOCH)) if entry.clock else NO_TIME
    events = events[:, first:].copy()
    return events[0], events[1], events[2]


@cached_jit
def _renumber(rows: np.ndarray, numbers: np.ndarray) -> bool:
    """Replace each row by its number, in place. Returns whether any are unknown; those stay so."""
    unknown = False
    for index in range(len(rows)):
        if rows[index] == UNKNOWN:
            unknown = True
        else:
            rows[index] = numbers[rows[index]]
    return unknown


@cached_jit
def _need_sorting(times: np.ndarray) -> bool:
    """Whether every event has a time, and the times are out of order."""
    backwards = False
    for index in range(len(times)):
        if np.isnan(times[index]):
            return False
        backwards |= index > 0 and times[index] < times[index - 1]
    return backwards


@cached_jit
def _keep(
    rows: np.ndarray, actions: np.ndarray, times: np.ndarray, max_history: int
) -> tuple[np.ndarray, int, int]:
    """The newest known events [3, n], and how many were unknown and too old."""
    known = 0
    for row in rows:
        known += row != UNKNOWN
    dropped = events_to_drop(known, max_history)
    kept, at = np.empty((3, known - dropped), np.int64), -dropped
    for index in range(len(rows)):
        if rows[index] != UNKNOWN and at >= 0:
            kept[0, at], kept[1, at] = rows[index], actions[index]
            kept[2, at] = NO_TIME if np.isnan(times[index]) else np.int64(np.floor(times[index]))
        at += rows[index] != UNKNOWN
    return kept, len(rows) - known, dropped
