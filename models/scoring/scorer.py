"""The one scoring path. The server, the command line, training and evaluation all run it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..catalogue.describer import Descriptions
from ..catalogue.index import Index
from ..catalogue.vocabulary import UNKNOWN
from ..embeddings.grown import GrownTable
from ..embeddings.table import Table
from ..events import NO_TIME
from ..networks.history import Events
from ..networks.network import Network
from ..networks.settings import Precision
from ..requests.items import Record
from ..signals.source import UNLISTED, Candidates, Request
from ..strings import Strings
from ..threads import side_by_side
from .batch import NO_ROWS, JaggedBatch, Query, end_to_end, offsets_along, pack
from .forwards import forward_for
from .fused.forward import FusedForward
from .shortlist import LARGE_CATALOGUE, Shortlister, cosines_with
from .stages import Stages

# A batch shares one pass over the table. Each query adds a score for every item, which this bounds.
_ITEMS_PER_TOKEN = 2_048
_SAMPLE_USERS = 200


class Scores(NamedTuple):
    rows: np.ndarray  # a query's candidates in their order, or its shortlist
    scores: np.ndarray
    actions: np.ndarray  # [C, predicted actions], the probability of each
    signals: np.ndarray | None = None  # what the head made the scores from
    ids: Strings | None = None  # of the same items, where a row may be UNKNOWN
    because: list[list[str]] | None = None  # once they are explained, for each item that the reply lists


class Prepared(NamedTuple):
    queries: Sequence[Query]
    ranked: list[int]  # which of them the head scores: first those of the batch, in its order
    batch: JaggedBatch | None  # for the network


class Scorer:
    def __init__(
        self,
        network: Network,
        table: Table,
        stages: Stages,
        history_bytes: int = 0,
        precision: Precision = "float32",
    ) -> None:
        """Later changes to the network may not be seen. `history_bytes` bounds the history cache."""
        self.network, self.table, self.stages, self.precision = network, table, stages, precision
        self.token_budget = 16_384 if table.device.type == "cpu" else 131_072
        self.prepares_ahead = table.device.type != "cpu" or not table.in_place(NO_ROWS)
        self.shortlister = Shortlister(in_bytes=precision == "int8")
        blend, by_count = stages.retriever.blend, stages.retriever.popularity.order
        self.forward = forward_for(network, table, by_count, precision, history_bytes, bool(blend.term))
        self._head_reads_network = "network" in stages.sources

    def tokens(self, query: Query) -> int:
        """A query's share of a batch: its events and candidates, and any pass over the catalogue."""
        if query.candidates is not None:
            return len(query.history.items) + len(query.candidates)
        items = len(self.table)
        return len(query.history.items) + min(query.shortlist, items) + items // _ITEMS_PER_TOKEN

    def is_heavy(self, query: Query) -> bool:
        """Whether it may pass over so many items that others should not wait for it."""
        return query.candidates is None and len(self.table) > LARGE_CATALOGUE

    def expect(self, query: Query) -> int:
        """Tell the cache of a queued query. Returns a ticket for `forget`."""
        return self.table.expect(query.history.items, query.table_rows)

    def forget(self, ticket: int) -> None:
        self.table.forget(ticket)

    def prepare(self, queries: Sequence[Query]) -> Prepared:
        """Host work, which may run beside another batch's `compute`. Must be followed by `release`."""
        packed = [index for index, query in enumerate(queries) if self._needs_network(query)]
        packed.sort(key=lambda index: queries[index].candidates is None)
        batch = pack([queries[index] for index in packed], self.table) if packed else None
        if len(packed) == len(queries):
            return Prepared(queries, packed, batch)
        others = [
            i for i, query in enumerate(queries) if self._needs_head(query) and not self._needs_network(query)
        ]
        return Prepared(queries, packed + others, batch)

    def compute(self, prepared: Prepared) -> list[Scores]:
        queries, ranked, batch = prepared
        found = self._rank([queries[index] for index in ranked], batch) if ranked else ()
        by_index = dict(zip(ranked, found, strict=True))
        return [by_index.get(index) or self._without_head(query) for index, query in enumerate(queries)]

    def release(self, prepared: Prepared) -> None:
        if prepared.batch and prepared.batch.lease:
            prepared.batch.lease.release()

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        """One batch, from start to end."""
        return self._finish(self.prepare(queries))

    def score_all(self, queries: Iterable[Query]) -> Iterator[Scores]:
        """Any number of queries, in batches within the token budget."""
        if isinstance(self.forward, FusedForward):
            return chain.from_iterable(side_by_side(self.prepare, self._finish, self._batches(queries)))
        return chain.from_iterable(map(self.score, self._batches(queries)))

    def add_rows(
        self, rows: np.ndarray, vectors: np.ndarray, items: Descriptions, rarities: np.ndarray
    ) -> None:
        """Add or replace the vectors of items that were stored after training."""
        sources = self.stages.sources.changed(
            lambda name, one: one.with_new_items(name, rows, items, rarities)
        )
        self.stages = self.stages._replace(sources=sources)
        table = self.table if isinstance(self.table, GrownTable) else GrownTable(self.table)
        table.write(rows, vectors)
        self.table = table

    def take_records(self, rows: np.ndarray, records: Sequence[Record]) -> None:
        """Tell the sources of items whose names or attributes were stored."""
        sources = self.stages.sources.changed(lambda _, one: one.with_records(rows, records))
        self.stages = self.stages._replace(sources=sources)

    def build_index(self) -> Index:
        vectors, prior = self.table.vectors.cpu().numpy(), self.stages.retriever.prior
        best = 20 if self.stages.is_blend else 100  # a learned head takes its top ten from further down
        return Index.build(vectors, prior, self.sample_users(), best)

    @torch.inference_mode()
    def sample_users(self) -> np.ndarray:
        """[n, W] as the scan multiplies them, for made-up histories: a popular item, and some neighbours."""
        retriever, random, queries = self.stages.retriever, np.random.default_rng(0), []
        counts, (offsets, neighbours, _) = retriever.popularity.counts + 1e-9, retriever.neighbours
        for item in random.choice(len(counts), _SAMPLE_USERS, p=counts / counts.sum()):
            items = np.append(item, neighbours[offsets[item] : offsets[item + 1]][: random.integers(8)])
            queries.append(Query(Events(items, 0 * items, np.full_like(items, NO_TIME)), None))
        batch = pack(queries, self.table)
        try:
            users, _ = self.forward.encode(self._vectors_of(batch), batch)
        finally:
            self.release(Prepared(queries, [], batch))
        return retriever.blend.dot * users.cpu().numpy()

    def _rank(self, queries: list[Query], batch: JaggedBatch | None) -> list[Scores]:
        """The steps of every ranking: retrieve, read the signals, and run the head."""
        stages = self.stages
        candidates = self._candidates(queries, batch)
        signals = stages.sources.read(candidates)
        logits = stages.head.logits(signals)
        actions = stages.outputs.probabilities(logits, candidates)
        bounds, scores = candidates.offsets.tolist(), stages.outputs.scores(logits)
        return [
            Scores(_rows_of(query), scores[start:stop], actions[start:stop], signals[start:stop], query.ids)
            for query, start, stop in zip(candidates.requests, bounds, bounds[1:], strict=False)
        ]

    def _candidates(self, queries: list[Query], batch: JaggedBatch | None) -> Candidates:
        """Each query's own, or else its shortlist, with what the network says of those in the batch."""
        packed, outputs = self._run_network(batch) if batch else ([], np.empty((0, 2), np.float32))
        queries = packed + self.shortlister.complete(queries[len(packed) :], None, self.table, self.stages)
        rows, offsets = end_to_end(list(map(_rows_of, queries)))
        if batch and len(packed) == len(queries):
            histories = batch.events.items, batch.offsets
        else:
            histories = end_to_end([query.history.items for query in queries])
            outputs = np.concatenate([outputs, np.zeros((len(rows) - len(outputs), outputs.shape[1]), "f4")])
        if self.stages.counters:
            rows[rows == UNKNOWN] = UNLISTED
        return Candidates(*histories, rows, offsets, outputs, self.stages.retriever, queries)

    @torch.inference_mode()
    def _run_network(self, batch: JaggedBatch) -> tuple[list[Query], np.ndarray]:
        """The batch's queries, all with candidates now, and the network's outputs for those."""
        vectors = self._vectors_of(batch)
        named = [query for query in batch.queries if query.candidates is not None]
        if len(named) == len(batch.queries):
            return named, self.forward.rank(vectors, batch, offsets_along(list(map(_rows_of, named))))
        users, encoded = self.forward.encode(vectors, batch)
        first = len(named)
        queries = named + self.shortlister.complete(
            batch.queries[first:], users[first:], self.table, self.stages
        )
        rows, offsets = end_to_end([query.table_rows for query in queries])
        indices = rows
        if batch.lease:
            shortlisted = self.table.read(rows[offsets[first] :])
            indices = np.concatenate([batch.candidates, len(vectors) + np.arange(len(shortlisted))])
            vectors = torch.cat([vectors, shortlisted])
        elif not self.table.in_place(rows):
            vectors, indices = self.table.read(rows), np.arange(len(rows))
        return queries, self.forward.score(encoded, vectors, indices, offsets)

    def _needs_network(self, query: Query) -> bool:
        retrieves = query.candidates is None and self.stages.retriever.blend.dot != 0
        return len(query.history.items) > 0 and (self._head_reads_network or retrieves)

    def _needs_head(self, query: Query) -> bool:
        if query.similar_to is not None:
            return False
        return len(query.history.items) > 0 or not self.stages.outputs.needs_history

    @torch.inference_mode()
    def _without_head(self, query: Query) -> Scores:
        """Score `similar_to` by the cosine, or a user with no history by popularity."""
        rows, (retriever, sources, _, _) = query.candidates, self.stages
        if query.similar_to is not None:
            unit = functional.normalize(self.table.read(np.array([query.similar_to])))[0]
            rows = self.shortlister.similar(query, unit, self.table, self.stages) if rows is None else rows
            cosines = cosines_with(unit, self.table.read(rows)).cpu().numpy().astype(np.float64)
            return Scores(rows, cosines, np.empty((len(rows), 0), np.float32))
        rows = self.shortlister.popular(query, self.table, self.stages) if rows is None else rows
        scores = retriever.popularity.scores(rows) + sum(sources.retrieval_scores(query, rows))
        return Scores(rows, scores, np.tile(retriever.action_shares, (len(rows), 1)))

    def _finish(self, prepared: Prepared) -> list[Scores]:
        try:
            return self.compute(prepared)
        finally:
            self.release(prepared)

    def _vectors_of(self, batch: JaggedBatch) -> Tensor:
        return batch.lease.gather() if batch.lease else self.table.vectors

    def _batches(self, queries: Iterable[Query]) -> Iterator[list[Query]]:
        batch, tokens = [], 0
        for query in queries:
            cost = max(1, self.tokens(query))
            if batch and tokens + cost > self.token_budget:
                yield batch
                batch, tokens = [], 0
            batch.append(query)
            tokens += cost
        yield batch


def _rows_of(query: Request) -> np.ndarray:
    assert query.candidates is not None
    return query.candidates
