"""A model version in use: from a request's ids to rows, and from scores to a ranking."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat, tee
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
import torch

from .catalogue.describer import Describer
from .catalogue.editor import Editor
from .devices import choose_device
from .disk import Lock
from .embeddings.placement import serving_table
from .embeddings.table import Table
from .errors import InputError, RequestError
from .networks.settings import Precision
from .requests.items import CHANGE_ITEMS, edits_of, forgotten, require_few_attributes
from .requests.rank import RANK, Request
from .requests.ranking import RankedItem, Ranking
from .requests.rules import parse_id
from .scoring.actions import action_number, is_wanted
from .scoring.choice import choose, ids_at
from .scoring.explanation import Explanation, contributions
from .scoring.live_catalogue import LiveCatalogue
from .scoring.reply import ItemWriter
from .scoring.resolve import Job, Resolver
from .scoring.scorer import Scorer, Scores
from .signals.following import together
from .signals.source import Serving
from .storage.catalogue import kept_index
from .storage.folder import load_version
from .storage.model import Model
from .storage.versions import mark_loaded
from .stores.erasure_watch import ErasureWatch
from .stores.finding import pinned_version

Retrieval = Literal["exact", "index"]
_HEAD = b'{"model_version":%d,"items":['
_TAIL = b'],"history":{"used":%d,"unknown":%d,"truncated":%d}}'


class Ranker:
    """Ranks items for a user's history, in this process."""

    def __init__(
        self,
        model: Model,
        version: int,
        table: Table,
        history_bytes: int = 0,
        precision: Precision = "float32",
    ) -> None:
        self.version, self.model = version, model
        self.settings = model.settings
        self._in_use: Lock | None = None
        self._erasures: ErasureWatch | None = None
        serving = Serving(
            model.vocabulary,
            model.stages.retriever,
            partial(is_wanted, model.settings),
            partial(action_number, model.settings),
            model.describer and model.describer.text,
        )
        sources = model.stages.sources.changed(lambda _, source: source.opened(serving))
        stages, network = model.stages._replace(sources=sources), model.network.to(table.device).eval()
        self.scorer = Scorer(network, table, stages, history_bytes, precision)
        self.counters = stages.counters and stages.counters.live  # of shows and labels, by user and item
        self.following = together([x for source in sources.by_name.values() if (x := source.following)])
        self.knows_users = bool(self.counters) or model.settings.has_user_file

        self.feature_names = [feature.name for feature in stages.features.features] if stages.features else []
        self.reads_search = "search" in stages.sources

        describer = model.describer or Describer.without_tags(model.vectors, model.popularity.counts)
        editor = Editor(model.vocabulary, model.names, model.attributes)
        self.catalogue = LiveCatalogue(editor, describer, self.scorer, self.counters)
        self._resolver = Resolver(self.catalogue, model.settings, stages)
        self._outputs, self._write_items = (
            stages.outputs,
            ItemWriter(stages.outputs.actions, stages.outputs.values),
        )
        self.resolve = self._resolver.resolve

    @staticmethod
    def load(
        folder: str | os.PathLike[str],
        *,
        version: int | None = None,
        device: str | torch.device = "auto",
        cache_rows: int | None = None,
        history_cache_mb: int = 0,
        retrieval: Retrieval = "exact",
        precision: Precision = "float32",
        store: str | os.PathLike[str] | None = None,
        channel: str | None = None,
    ) -> Ranker:
        """Open `version`, or else the pinned one, or else the newest accepted one that loads.

        The other keywords are flags of `jagrank serve`. The pin and erasures come from the folder's store,
        and StoreError is raised where they are needed and cannot be read.
        """
        location = os.fspath(store) if store else os.environ.get("JAGRANK_STORE") or None
        channel = channel or os.environ.get("JAGRANK_CHANNEL") or None
        if version is None:
            version = pinned_version(location, Path(folder), channel)
        if retrieval not in get_args(Retrieval):
            raise InputError(f"retrieval must be exact or index, not {retrieval!r}")
        device = choose_device(device)
        version, model = load_version(Path(folder), version)
        in_use, popularity = mark_loaded(Path(folder), version), model.popularity
        table = serving_table(model.vectors, popularity.order, popularity.counts, device, cache_rows)
        ranker = Ranker(model, version, table, history_cache_mb << 20, precision)
        ranker._in_use = in_use
        if ranker.knows_users and ranker.following:
            ranker._erasures = ErasureWatch(location, Path(folder), ranker.following.counts.erase)
        if retrieval == "index":
            path, scorer = Path(folder, str(version)), ranker.scorer
            scorer.shortlister.index = kept_index(path, model.vectors.numpy(), scorer.build_index)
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
        if request.user is not None and not self.knows_users:
            raise RequestError("user: only a server has stored histories; pass the user's `history`")
        if request.exclude_shown is not None:
            raise RequestError("exclude_shown: only a server knows what was shown; pass the ids as `exclude`")
        if request.model_version not in (None, self.version):
            raise RequestError(f"model_version: this is version {self.version}, not {request.model_version}")
        return next(self.rank_all([request]))

    def rank_all(self, requests: Iterable[Request]) -> Iterator[Ranking]:
        """The steps of every ranking. A server takes the same ones, with a queue before the scorer."""
        jobs, ahead = tee(map(self._resolve_unerased, requests))  # ids to rows, and events to one history
        scores = self.scorer.score_all(job.query for job in ahead)  # retrieval, signals and the head
        return map(self.answer, jobs, scores)  # rules, caps and top_k, and the reply

    def _resolve_unerased(self, request: Request) -> Job:
        """A server calls `resolve` itself, since its counters follow the store."""
        if request.user is not None and self._erasures:
            self._erasures.catch_up()
        return self.resolve(request)

    def without_unread(self, request: Request, names: Collection[str] | None = None) -> Request:
        """Without the query and the features that this version does not read, of any `names`."""
        read = self.feature_names
        kept = {
            x: own
            for x, own in (request.features or {}).items()
            if x in read or not (names is None or x in names)
        }
        return request._replace(search=request.search if self.reads_search else None, features=kept or None)

    def add_items(self, items: Sequence[Mapping[str, Any]]) -> int:
        """Add or change items as `POST /v1/items` does, but only in this Ranker's memory."""
        changes = CHANGE_ITEMS.parse({"items": items}).items
        require_few_attributes(self.catalogue.listing.columns, changes)
        self.catalogue.edit(edits_of(changes))
        return len(changes)

    def item(self, item: str | int) -> dict[str, Any] | None:
        """Its name, its attributes and whether it is hidden; or None if the catalogue lacks it."""
        return self.catalogue.record(parse_id("item", item))

    def forget_item(self, item: str | int) -> bool:
        """Undo all that `add_items` did to it. Returns whether there was anything."""
        return bool(self.catalogue.edit([(parse_id("item", item), forgotten)]))

    def explanation(self, job: Job, found: Scores) -> Explanation:
        return Explanation(self._resolver, self.scorer, job, found)

    def answer(self, job: Job, found: Scores) -> Ranking:
        scores, order, unknown, explored = choice = choose(job, found, self._outputs)
        fields: dict[str, Sequence[Any]] = {
            "item": ids_at(job, found, order),
            "score": scores[order].tolist(),
        }
        fields["name"] = job.listing.names_of(found.rows[order])
        if job.query.similar_to is None:
            fields |= self._predictions(found.actions[order])
        if job.explained:
            explanation = None if found.because is not None else self.explanation(job, found)
            again = explanation and explanation.because(self.scorer.score_all(explanation.queries))
            fields["because"] = again or found.because or []
            fields["signals"] = contributions(job, found, choice, self.scorer.stages)
        if len(explored):
            fields["explored"] = [at in explored or None for at in order.tolist()]
        columns = (fields.get(name) or repeat(None) for name in RankedItem._fields[1:])
        items = list(map(RankedItem, fields["item"], *columns))
        return Ranking(self.version, items + [RankedItem(item, None) for item in unknown], job.history)

    def _predictions(self, predicted: np.ndarray) -> dict[str, list[dict[str, float]]]:
        """Each item's `actions` and `values`, where the version has any."""
        names, rows = self._outputs.actions, predicted.astype(np.float64).round(6).tolist()
        values = [at for at, name in enumerate(names) if name in self._outputs.values]
        kinds = {"actions": [at for at in range(len(names)) if at not in values], "values": values}
        return {
            kind: [{names[at]: row[at] for at in own} for row in rows] for kind, own in kinds.items() if own
        }

    def answer_as_json(self, job: Job, found: Scores) -> bytes:
        """`answer(...).to_dict()`, encoded. For a usual request, no object is made for an item."""
        if job.explained or job.exploration or job.query.similar_to is not None:
            return json.dumps(self.answer(job, found).to_dict(), separators=(",", ":")).encode()
        scores, order, unknown, _ = choose(job, found, self._outputs)
        items = self._write_items(order, found.rows, scores, found.actions, job.listing, found.ids)
        parts = [_HEAD % self.version, items]
        if unknown:
            others = b",".join(b'{"item":%s,"score":null}' % json.dumps(item).encode() for item in unknown)
            parts += b"," * bool(len(order)), others
        return b"".join([*parts, _TAIL % job.history])

    def close(self) -> None:
        """Stop the embedding cache's thread. Rankings that are under way still finish."""
        self.scorer.table.close()
        if self._in_use:
            self._in_use.release()
        if self._erasures:
            self._erasures.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
