"""Fitting how far live counts should move a score, and counting a log for them."""

from __future__ import annotations

import uuid
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...feed import user_key
from ...logs.event_log import EventLog
from ...signals.boundary import NO_LOG, OVERLAP_SECONDS, Boundary
from ...signals.clock import TrafficClock, pace_of
from ...signals.sources.trend import HALF_LIVES, SMOOTHING, Trend, count_events, counts_at, no_tallies
from ...training.head.shortlists import Shortlists
from ...training.likelihood import most_likely
from ...training.sequences.dataset import Dataset
from ...training.sequences.past import Past

_LEAST_NATS, _LEAST_GAIN = 8.0, 0.002


class TrendWeights(NamedTuple):
    """The fitted part of a `Trend`."""

    weights: np.ndarray
    power: float

    def after(self, data: Dataset, ends: np.ndarray, boundary: Boundary) -> Trend:
        """The trend source, with the events before `ends` counted."""
        tallies = no_tallies(len(data.items.vocabulary))
        items, moments = data.in_time_order(data.before(ends))
        clock = TrafficClock.new(pace_of(data.moments))
        count_events(tallies, items, clock.advance(moments))
        clock.settle()
        return Trend(self.weights, self.power, tallies, clock, boundary, uuid.uuid4().hex)


def fit_trend(
    lists: Shortlists, scores: Tensor, past: Past, ends: np.ndarray
) -> tuple[TrendWeights | None, float]:
    """The weights, if they earn their place, and their gain on a list in nats.

    Each list sees the events before `ends` and before its moment.
    """
    data = past.data
    trained = TrendWeights(np.empty(0), 0).after(data, past.ends, NO_LOG).tallies
    then = counts_at(trained, lists.rows, trained[:, 0].max())
    (items, moments), tallies = data.in_time_order(data.before(ends)), no_tallies(len(trained))
    stops, now, counted = moments.searchsorted(data.moments[past.targets[lists.cases]]), 0 * then, 0
    times = TrafficClock.new(pace_of(data.moments)).advance(moments)
    for case in stops.argsort():
        count_events(tallies, items[counted : stops[case]], times[counted : stops[case]])
        counted = stops[case]
        now[case] = counts_at(tallies, lists.rows[case], times[max(0, counted - 1)])
    counts = torch.from_numpy(np.stack([now, then]) + SMOOTHING).float()
    base = torch.from_numpy(1 + past.popularity.counts[lists.rows]).float()

    def loss(fitted: Tensor) -> Tensor:
        levels = (base + counts @ (3 * fitted[1:]).exp()).log()
        return lists.loss(scores + fitted[0] * (levels[0] - levels[1]))

    fitted = most_likely(loss, torch.tensor([0.3] + [1.0] * len(HALF_LIVES)), pull=1.0)
    nats = float(lists.loss(scores) - loss(fitted))
    earns = fitted[0] > 0 and nats >= max(_LEAST_NATS, _LEAST_GAIN * len(stops))
    weights = TrendWeights((3 * fitted[1:]).exp().double().numpy(), float(fitted[0]))
    return weights if earns else None, max(0.0, nats) / len(stops)


def boundary_of(log: EventLog, now: float) -> Boundary:
    """A log with local times may end in the future, and what arrives from `now` on must still count."""
    start = float(min(log.moments.max(), now) - OVERLAP_SECONDS)
    events = np.flatnonzero(log.moments >= start)
    users = log.offsets.searchsorted(events, "right") - 1
    facts = (
        (user_key(log.user_ids[user]), log.moments[event], log.item_ids[log.items[event]], 1)
        for user, event in zip(users, events, strict=True)
    )
    return Boundary.of(start, float(log.moments.max()), facts)
