"""A model version in use: from a request's ids to rows, and from scores to a ranking."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .batch import SHORTLIST, Query
from .devices import choose_device
from .embeddings.placement import serving_table
from .embeddings.table import Table
from .errors import RequestError
from .events import NO_ACTION, NO_TIME, action_name, events_to_drop
from .folder import Model, load_version
from .history import Events
from .ranking import HistoryUse, RankedItem, Ranking
from .request import Request, parse_request
from .scorer import Scorer, Scores, best_first
from .vocabulary import UNKNOWN

DEFAULT_TOP_K = 10


class Job(NamedTuple):
    """A request, resolved against one version: what to score, and what the reply needs beside the scores."""

    query: Query
    known: list[str]  # the ids of query.candidates
    unknown: list[str]
    top_k: int | None
    weights: np.ndarray | None  # [predicted actions]
    history: HistoryUse


class Ranker:
    """Ranks items for a user's history, in this process."""

    def __init__(self, model: Model, version: int, table: Table) -> None:
        self.version, self.model = version, model
        self.settings = model.settings
        self.scorer = Scorer(model.network.to(table.device).eval(), table, model.counts)
        self._action_numbers = {name: number for number, name in enumerate(model.settings.actions, 1)}

    @staticmethod
    def load(
        folder: str | os.PathLike[str],
        *,
        version: int | None = None,
        device: str | torch.device = "auto",
        cache_rows: int | None = None,
    ) -> Ranker:
        """Open `version`, or else the newest version that loads. `cache_rows` sizes the embedding cache."""
        device = choose_device(device)
        version, model = load_version(Path(folder), version)
        popularity = model.counts.popularity
        table = serving_table(model.vectors, popularity.order, popularity.counts, device, cache_rows)
        return Ranker(model, version, table)

    def rank(
        self,
        history: Sequence[str | int | Mapping[str, Any]] = (),
        candidates: Sequence[str | int] | None = None,
        *,
        top_k: int | None = None,
        exclude: Sequence[str | int] = (),
        exclude_seen: bool | None = None,
        weights: Mapping[str, float] | None = None,
        timestamp: float | str | datetime | None = None,
    ) -> Ranking:
        """The arguments are the fields of `POST /v1/rank`. Raises RequestError for a bad one."""
        body = {"history": history, "candidates": candidates, "top_k": top_k, "exclude": exclude}
        request = parse_request(
            body | {"exclude_seen": exclude_seen, "weights": weights, "timestamp": timestamp}
        )
        return next(self.rank_all([request]))

    def rank_all(self, requests: Iterable[Request]) -> Iterator[Ranking]:
        jobs, ahead = tee(map(self.resolve, requests))
        return map(self.answer, jobs, self.scorer.score_all(job.query for job in ahead))

    def resolve(self, request: Request) -> Job:
        whole_catalogue = request.candidates is None
        exclude_seen = request.exclude_seen
        if exclude_seen is None:
            exclude_seen = whole_catalogue and self.settings.exclude_seen
        excluded = request.exclude + request.items if exclude_seen else request.exclude
        history, use = self._history(request)
        timestamp = NO_TIME if request.timestamp is None else int(request.timestamp // 1)
        vocabulary, weights = self.model.vocabulary, self._weights(request)

        if request.candidates is None:
            top_k, rows = request.top_k or DEFAULT_TOP_K, vocabulary.rows(excluded)
            query = Query(history, None, timestamp, rows[rows != UNKNOWN], max(SHORTLIST, top_k))
            return Job(query, [], [], top_k, weights, use)

        wanted = dict.fromkeys(request.candidates)
        for item in excluded:
            wanted.pop(item, None)
        known, unknown = list(wanted), []
        rows = vocabulary.rows(known)
        if (missing := rows == UNKNOWN).any():
            ids = np.array(known, object)
            known, unknown, rows = ids[~missing].tolist(), ids[missing].tolist(), rows[~missing]
        return Job(Query(history, rows, timestamp), known, unknown, request.top_k, weights, use)

    def answer(self, job: Job, found: Scores) -> Ranking:
        value = 0 if job.weights is None else np.log((found.actions @ job.weights).clip(1e-300))
        scores, order = best_first(found.scores + value)
        order, model = order[: job.top_k], self.model
        rows, nothing = found.rows[order], [None] * len(order)
        ids = (
            model.vocabulary.ids.take(rows) if job.query.candidates is None else [job.known[i] for i in order]
        )
        names = [name or None for name in model.names.take(rows)] if model.names else nothing
        chances, predicted = (
            found.actions[order].astype(np.float64).round(6).tolist(),
            self.settings.predicted,
        )
        actions = [dict(zip(predicted, row, strict=True)) for row in chances] if predicted[1:] else nothing
        items = list(map(RankedItem, ids, scores[order].tolist(), names, actions))
        items += [RankedItem(item, None) for item in job.unknown]
        return Ranking(self.version, items[: job.top_k], job.history)

    def _weights(self, request: Request) -> np.ndarray | None:
        if request.weights is None:
            return None
        predicted = self.settings.predicted
        if strange := [action for action in request.weights if action not in predicted]:
            known = ", ".join(predicted) or "no actions"
            raise RequestError(f"weights: {strange[0][:60]!r} is not predicted; this model predicts {known}")
        return np.array([request.weights.get(action, 0.0) for action in predicted])

    def _history(self, request: Request) -> tuple[Events, HistoryUse]:
        numbers = {
            action: NO_ACTION if action is None else self._action_numbers.get(action_name(action), NO_ACTION)
            for action in set(request.actions)
        }
        actions = np.fromiter(map(numbers.__getitem__, request.actions), np.int64, len(request.actions))
        untimed = np.isnan(request.times)
        times = np.where(untimed, NO_TIME, np.floor(request.times)).astype(np.int64)
        events = Events(self.model.vocabulary.rows(request.items), actions, times)

        order = np.arange(len(times)) if untimed.any() else np.argsort(request.times, kind="stable")
        known = order[events.items[order] != UNKNOWN]
        dropped = events_to_drop(len(known), self.settings.max_history)
        return events.take(known[dropped:]), HistoryUse(
            len(known) - dropped, len(order) - len(known), dropped
        )
