"""Playing a log through live counters, so that a row sees only what came strictly before its moment."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...catalogue.vocabulary import UNKNOWN, Vocabulary, keys_of
from ...events import NO_ACTION
from ...feed import user_key
from ...logs.event_log import EventLog
from ...logs.impression_log import ImpressionLog
from ...networks.settings import Settings
from ...scoring.actions import dislike_mask
from ...scoring.batch import Query
from ...scoring.histories import ActionNumbers, apart_from_dislikes, entries_of, events_of
from ...signals.boundary import OVERLAP_SECONDS, Boundary
from ...signals.counters.layout import Layout
from ...signals.counters.live import LiveCounters
from ...signals.counters.recent import Entries
from ...signals.counters.state import Slates
from ...signals.counters.tally import EPOCH
from ...signals.counters.visitor import NO_ENTRIES, Surprises, Visitor
from ...signals.sources.features import Features
from ...strings import Strings


class StoredEvents:
    """An event log as a store would give it: each user's newest events before a moment."""

    def __init__(
        self, log: EventLog | None, vocabulary: Vocabulary, settings: Settings, layout: Layout
    ) -> None:
        self._spans: dict[int, tuple[int, int]] = {}  # by a user's key
        self._most, self._entries = settings.max_history, NO_ENTRIES
        if log and log.timed:
            ids = Strings.of(log.item_ids)
            numbers, _ = ActionNumbers(settings).of(Strings.of(log.action_names))
            keys, rows = keys_of(ids)[log.items], vocabulary.find(ids)[log.items]
            actions = np.append(NO_ACTION, numbers)[log.actions]
            kept = np.flatnonzero(actions != UNKNOWN)
            self._entries = entries_of(keys, rows, actions, log.moments.astype(float), layout)[kept[::-1]]
            bounds = (len(kept) - kept.searchsorted(log.offsets)).tolist()
            self._spans = dict(
                zip(map(user_key, log.user_ids), zip(bounds[1:], bounds, strict=False), strict=True)
            )
        self._ages = -self._entries["clock"]  # rising within a user's span

    def before(self, user: int, moment: float) -> Entries:
        """Newest first."""
        if user not in self._spans:
            return NO_ENTRIES
        start, stop = self._spans[user]
        start += int(self._ages[start:stop].searchsorted(-(moment + EPOCH), "right"))
        return self._entries[start : min(stop, start + self._most)]


class Replayed(NamedTuple):
    """A slate as a server would have met it."""

    visitor: Visitor  # with the counters' signals
    history: Entries
    surprises: Surprises
    rows: np.ndarray
    search: str | None
    features: np.ndarray | None

    def query(self, known: np.ndarray | None, settings: Settings) -> Query:
        """`known` are the items that the network knows."""
        events, dislikes = apart_from_dislikes(
            events_of(self.history, known, settings.max_history), dislike_mask(settings)
        )
        return Query(
            events,
            self.rows,
            int(self.visitor.moment // 1),
            search=self.search,
            features=self.features,
            dislikes=dislikes,
            visitor=self.visitor,
            surprises=self.surprises,
        )


def replay(
    counters: LiveCounters,
    log: ImpressionLog,
    slates: Slates,
    events: StoredEvents,
    features: Features | None,
    start: int,
) -> Iterator[Replayed]:
    """Each slate from `start` on. Once this is exhausted, every slate has been counted."""
    counted, last = 0, -np.inf
    coded = features.coded_columns(log.features, len(log.items)) if features else None
    users, moments, offsets = slates.users.tolist(), slates.moments.tolist(), slates.offsets.tolist()
    for slate in range(start, len(users)):
        if moments[slate] != last:
            counters.count(slates, counted, slate)
            counted, last = slate, moments[slate]
        rows = slice(offsets[slate], offsets[slate + 1])
        visitor = Visitor(
            users[slate],
            last,
            slates.contexts[slate],
            stored=events.before(users[slate], last),
            search=int(slates.searches[slate]),
        )
        signals, history, _, surprises = counters.read(
            visitor, slates.keys[rows], slates.rows[rows], with_surprises=True
        )
        asked = log.search_at(slate), None if coded is None else coded[:, rows].copy()
        yield Replayed(visitor._replace(signals=signals), history, surprises, slates.rows[rows], *asked)
    counters.count(slates, counted, len(users))


def boundary_of(slates: Slates, item_ids: list[str], now: float) -> Boundary:
    """A log with local times may end in the future, and what arrives from `now` on must still count."""
    start = min(slates.moments[-1], now) - OVERLAP_SECONDS

    def facts() -> Iterator[tuple[int, float, str, int]]:
        for slate in range(slates.moments.searchsorted(start), len(slates.users)):
            user, moment = int(slates.users[slate]), float(slates.moments[slate])
            rows = slice(slates.offsets[slate], slates.offsets[slate + 1])
            ids = [item_ids[row] for row in slates.rows[rows].tolist()]
            yield user, moment, min(ids), 0
            with_amounts = (slates.amounts[rows] > 0) @ (1 << np.arange(slates.amounts.shape[1]))
            for item, bits in zip(ids, (slates.labels[rows] | with_amounts).tolist(), strict=True):
                yield from (
                    (user, moment, item, 1 << at) for at in range(bits.bit_length()) if bits >> at & 1
                )

    return Boundary.of(float(start), float(slates.moments[-1]), facts())
