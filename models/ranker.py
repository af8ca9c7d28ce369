"""A model version in use: from a request's ids to rows, and from scores to a ranking."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from .catalogue.vocabulary import UNKNOWN, texts_at
from .devices import choose_device
from .disk import Lock
from .embeddings.placement import serving_table
from .embeddings.table import Table
from .errors import RequestError
from .requests.rank import RANK, Request
from .requests.ranking import RankedItem, Ranking
from .scoring.reply import ItemWriter
from .scoring.resolve import Job, Resolver
from .scoring.resolve_live import LiveResolver
from .scoring.scorer import Scorer, Scores, best_first
from .signals.live import LiveCounters
from .storage.folder import load_version, mark_in_use
from .storage.model import Model
from .strings import Strings

_HEAD = b'{"model_version":%d,"items":['
_TAIL = b'],"history":{"used":%d,"unknown":%d,"truncated":%d}}'


class Ranker:
    """Ranks items for a user's history, in this process."""

    def __init__(self, model: Model, version: int, table: Table, history_bytes: int = 0) -> None:
        self.version, self.model = version, model
        self.settings = model.settings
        self._in_use: Lock | None = None
        live, network = model.live, model.network.to(table.device).eval()
        self.scorer = Scorer(network, table, model.counts, history_bytes, live.head if live else None)
        self._names = model.names or Strings.of([])
        self.counters: LiveCounters | None = None
        if live:
            self.counters = LiveCounters(live.layout, model.vocabulary, live.boundary)
            self.counters.restore(live.snapshot)
            self.resolve = LiveResolver(
                model.vocabulary, model.settings, self.counters, live.networked
            ).resolve
            self._predicted = live.layout.labels
        else:
            self.resolve = Resolver(model.vocabulary, model.settings).resolve
            self._predicted = model.settings.predicted if network.action_head else ()
        self._write_items = ItemWriter(model.vocabulary.ids, self._names, self._predicted)

    @staticmethod
    def load(
        folder: str | os.PathLike[str],
        *,
        version: int | None = None,
        device: str | torch.device = "auto",
        cache_rows: int | None = None,
        history_cache_mb: int = 0,
    ) -> Ranker:
        """Open `version`, or else the newest accepted one that loads. Others are flags of `jagrank serve`."""
        device = choose_device(device)
        version, model = load_version(Path(folder), version)
        in_use, popularity = mark_in_use(Path(folder), version), model.counts.popularity
        table = serving_table(model.vectors, popularity.order, popularity.counts, device, cache_rows)
        ranker = Ranker(model, version, table, history_cache_mb << 20)
        ranker._in_use = in_use
        return ranker

    @property
    def report(self) -> dict[str, Any]:
        """The version's evaluation, as `jagrank report --json` prints it."""
        return {"version": self.version} | self.model.report

    @RANK.as_keywords
    def rank(
        self,
        history: Sequence[str | int | Mapping[str, Any]] = (),
        candidates: Sequence[str | int] | None = None,
        **fields: Any,
    ) -> Ranking:
        """The arguments are the fields of `POST /v1/rank`. Raises RequestError for a bad one."""
        request = RANK.parse({"history": history, "candidates": candidates} | fields)
        if request.user is not None and not self.counters:
            raise RequestError("user: only a server has stored histories; pass the user's `history`")
        if request.model_version not in (None, self.version):
            raise RequestError(f"model_version: this is version {self.version}, not {request.model_version}")
        return next(self.rank_all([request]))

    def rank_all(self, requests: Iterable[Request]) -> Iterator[Ranking]:
        jobs, ahead = tee(map(self.resolve, requests))
        return map(self.answer, jobs, self.scorer.score_all(job.query for job in ahead))

    def answer(self, job: Job, found: Scores) -> Ranking:
        scores, order, unknown = _choose(job, found)
        ids, rows = job.listed or (self.model.vocabulary.ids, found.rows)
        rows, nothing, predicted = rows[order], [None] * len(order), self._predicted
        texts = texts_at(self._names, rows.clip(0)) if self._names else nothing
        names = [
            name if name and row != UNKNOWN else None for name, row in zip(texts, rows.tolist(), strict=True)
        ]
        chances = found.actions[order].astype(np.float64).round(6).tolist()
        actions = [dict(zip(predicted, row, strict=True)) for row in chances] if predicted else nothing
        items = list(
            map(RankedItem, texts_at(ids, found.rows[order]), scores[order].tolist(), names, actions)
        )
        return Ranking(self.version, items + [RankedItem(item, None) for item in unknown], job.history)

    def answer_as_json(self, job: Job, found: Scores) -> bytes:
        """`answer(...).to_dict()`, encoded, with no object made for an item."""
        scores, order, unknown = _choose(job, found)
        parts = [
            _HEAD % self.version,
            self._write_items(order, found.rows, scores, found.actions, job.listed),
        ]
        if unknown:
            others = b",".join(b'{"item":%s,"score":null}' % json.dumps(item).encode() for item in unknown)
            parts += b"," * bool(len(order)), others
        return b"".join([*parts, _TAIL % job.history])

    def close(self) -> None:
        """Stop the embedding cache's thread. Rankings that are under way still finish."""
        self.scorer.table.close()
        if self._in_use:
            self._in_use.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _choose(job: Job, found: Scores) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The final scores, the indices of those to give, and the unknown candidates that still fit."""
    scores = found.scores
    if job.weights is not None:
        # A next-item version's probabilities are given that the user engages, and a label's are not.
        scores = (0 if job.listed else scores) + np.log((found.actions @ job.weights).clip(1e-300))
    scores, order = best_first(scores)
    return scores, order[: job.top_k], job.unknown[: job.top_k and max(0, job.top_k - len(order))]
