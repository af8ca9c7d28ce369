"""Narrowing the whole catalogue to a shortlist."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..catalogue.index import Index
from ..catalogue.vocabulary import UNKNOWN, keys_of, subset
from ..embeddings.table import CHUNK_ROWS, Table
from ..feed import ANONYMOUS
from ..signals.neighbours import distinct
from ..signals.popularity import Popularity
from ..signals.retriever import Retriever
from ..transfers import download, upload
from .batch import Query, end_to_end
from .byte_rows import ByteRows
from .stages import Stages

LARGE_CATALOGUE = 50_000
_GROUP = 32
_PROPOSALS = 250  # from each source
_DEEPER = 8  # with rules, so many times the shortlist are drawn before they apply
_SURE_PER_PLACE, _FEWEST_SURE = 4, 50


class _Drawn(NamedTuple):
    rows: np.ndarray
    least: float  # of their rough scores, which no other row is taken to beat


class Shortlister:
    """Draws the best rows by the retriever's score, to which sources that follow the store may add."""

    def __init__(self, in_bytes: bool) -> None:
        """`in_bytes`: whether to scan a large table at a byte a number."""
        self.index: Index | None = None
        self._in_bytes, self._byte_rows = in_bytes, None

    def complete(
        self, queries: Sequence[Query], users: Tensor | None, table: Table, stages: Stages
    ) -> list[Query]:
        """The queries, with a shortlist as the candidates of each that names none.

        users: [B, W], as the network encodes them, if no query names any.
        """
        if not (unnamed := [query for query in queries if query.candidates is None]):
            return list(queries)
        users = None if users is None else users * stages.retriever.blend.dot
        narrows = any(query.shortlist < len(stages.retriever.prior) for query in unnamed)
        found = iter(
            (self._by_index if self.index and narrows else self._by_scan)(unnamed, users, table, stages)
        )
        return [
            _with_shortlist(query, next(found), stages) if query.candidates is None else query
            for query in queries
        ]

    def similar(self, query: Query, unit: Tensor, table: Table, stages: Stages) -> np.ndarray:
        """The shortlist by the cosine with a unit vector [W]."""
        cosines = torch.cat([cosines_with(unit, chunk) for _, chunk in table.chunks()])
        return _narrow(cosines[None], [query], len(stages.retriever.prior), _adjustments([query], None))[0]

    def popular(self, query: Query, table: Table, stages: Stages) -> np.ndarray:
        """The shortlist for a query with no history, by popularity."""
        popularity = stages.retriever.popularity
        if not (additions := stages.sources.retrieval_scores(query, None)):
            return _by_popularity(query, popularity)
        scores = popularity.scores(np.arange(len(table))).astype(np.float32)
        for added in additions:
            scores[: len(added)] += added
        adjustments = _adjustments([query], None)
        return _narrow(torch.from_numpy(scores)[None], [query], len(popularity.counts), adjustments)[0]

    def _by_scan(
        self, queries: Sequence[Query], users: Tensor | None, table: Table, stages: Stages
    ) -> list[np.ndarray]:
        """All the queries share one pass over the table, and one wait for the device."""
        retriever, scores = stages.retriever, torch.empty((len(queries), len(table)), device=table.device)
        priors = upload(table.device, retriever.prior)
        if users is None:
            scores[:, : len(priors)], scores[:, len(priors) :] = priors, retriever.blend.newcomer
        else:
            self._multiply(scores, users, priors, table, retriever.blend.newcomer)
        personal = any(map(_is_personal, queries))
        for own, query in zip(scores, queries, strict=True) if personal else [(scores, queries[0])]:
            for added in stages.sources.retrieval_scores(query, None):
                size = min(len(added), scores.shape[1])  # items may be stored meanwhile
                own[..., :size] += upload(table.device, added[:size])
        return _narrow(scores, queries, len(priors), _adjustments(queries, retriever))

    def _multiply(self, out: Tensor, users: Tensor, priors: Tensor, table: Table, new_prior: float) -> None:
        """out = priors + users @ table.T"""
        if self._in_bytes and not self._byte_rows and len(table.vectors) > LARGE_CATALOGUE:
            self._byte_rows = ByteRows(table.vectors)  # in a server's warm-up
        if self._byte_rows:
            self._byte_rows.score(out, users, priors)
        for start, chunk in islice(table.chunks(), len(self._byte_rows or ()) // CHUNK_ROWS, None):
            own, prior = out[:, start : start + len(chunk)], priors[start : start + len(chunk)]
            prior = prior if len(prior) else users.new_full((), new_prior)
            torch.addmm(prior, users, chunk[: own.shape[1]].T, out=own)

    def _by_index(
        self, queries: Sequence[Query], users: Tensor | None, table: Table, stages: Stages
    ) -> list[np.ndarray]:
        """Shortlists from what the index finds. A query whose rules leave too few of those gets the scan."""
        found = {}
        on_host = np.zeros((len(queries), table.vectors.shape[1]), "f4") if users is None else download(users)
        for at, (query, drawn) in enumerate(zip(queries, self._draw(queries, on_host), strict=True)):
            rows, sure = self._through_index(query, drawn, on_host[at], table, stages)
            sure = rows[: sure // _SURE_PER_PLACE]
            filled = len(query.selection.capped(sure, query.top_k)) if query.selection else len(sure)
            if len(sure) * _SURE_PER_PLACE >= _FEWEST_SURE and filled >= query.top_k:
                found[at] = _within_caps(query, lambda count, rows=rows: rows[:count])
        if left := [at for at in range(len(queries)) if at not in found]:
            scanned = self._by_scan(
                [queries[at] for at in left], None if users is None else users[left], table, stages
            )
            found.update(zip(left, scanned, strict=True))
        return [found[at] for at in range(len(queries))]

    def _draw(self, queries: Sequence[Query], users: np.ndarray) -> list[_Drawn]:
        """The index's best rows for each query. Those that draw equally many share one search."""
        assert self.index
        counts, found = np.array([_rows_to_draw(query) for query in queries]), {}
        for count in set(counts.tolist()):
            places = np.flatnonzero(counts == count)
            for at, rough, rows in zip(places.tolist(), *self.index.best(users[places], count), strict=True):
                found[at] = _Drawn(rows[rows >= 0], rough[rows >= 0].min(initial=np.inf))
        return [found[at] for at in range(len(queries))]

    def _through_index(
        self, query: Query, drawn: _Drawn, user: np.ndarray, table: Table, stages: Stages
    ) -> tuple[np.ndarray, int]:
        """As `_best_first`, of the index's best rows and of those that it cannot know to be good."""
        retriever, trained = stages.retriever, len(stages.retriever.prior)
        _, adjusted, shifts = _adjustments([query], retriever)
        overlooked = [source.overlooked() for source in stages.sources.by_name.values()]
        others = [rows[rows < trained] for rows in overlooked if rows is not None]
        rows = distinct(np.concatenate([drawn.rows, adjusted, _new_rows(query, trained), *others]))

        scores = download(table.read(rows) @ upload(table.device, user))
        scores += np.where(rows < trained, retriever.prior.take(rows, mode="clip"), retriever.blend.newcomer)
        np.add.at(scores, rows.searchsorted(adjusted), shifts)
        undrawn = drawn.least
        for added in stages.sources.retrieval_scores(query, rows) if len(rows) else ():
            # A row that was not drawn is taken to get no more added than most do.
            scores, undrawn = scores + added, undrawn + np.median(added)
        return _best_first(rows, scores, query, undrawn)


def cosines_with(unit: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ unit / vectors.norm(dim=1).clamp(min=1e-12)


def _rows_to_draw(query: Query) -> int:
    rules = query.selection
    has_rules = rules and (rules.filter or rules.adds_to_scores or rules.caps)
    return query.shortlist * (_DEEPER if has_rules else 1)


def _is_personal(query: Query) -> bool:
    """Whether a source may add to its retrieval scores what it adds to no other query's."""
    return bool(query.visitor or query.context or query.user != ANONYMOUS or len(query.dislikes))


def _with_shortlist(query: Query, rows: np.ndarray, stages: Stages) -> Query:
    """With what the sources propose too, which may be ids that the catalogue lacks."""
    if query.explores and query.selection and not query.visitor:
        new = _new_rows(query, len(stages.retriever.prior))
        new = new[(query.selection.gains(new) != -np.inf) & ~np.isin(new, query.excluded)]
        rows = np.union1d(rows, new[-_PROPOSALS:])
    if not (query.visitor and query.selection):
        return query._replace(candidates=rows)
    listing, count = query.selection.listing, max(_PROPOSALS, query.top_k) + len(query.excluded_keys)
    ids = subset(listing.vocabulary.ids, rows)
    for source in stages.sources.by_name.values():
        if proposed := source.proposals(query.selection, count):
            own = listing.find(proposed)
            wanted = ~np.isin(keys_of(proposed), query.excluded_keys) & (
                (own == UNKNOWN) | ~np.isin(own, rows)
            )
            ids, rows = ids + subset(proposed, np.flatnonzero(wanted)), np.append(rows, own[wanted])
    return query._replace(candidates=rows, ids=ids)


def _by_popularity(query: Query, popularity: Popularity) -> np.ndarray:
    if not query.selection:
        return popularity.top(query.shortlist, query.excluded)
    order, new = popularity.order, _new_rows(query, len(popularity.counts))

    @cache
    def drawn(depth: int) -> tuple[np.ndarray, int]:
        rows = np.concatenate([order[:depth], new])
        rows = rows[~np.isin(rows, query.excluded)]
        scores = popularity.scores(rows) + (query.lifts.of(rows) if query.lifts else 0)
        undrawn = popularity.scores(order[depth : depth + 1]).max(initial=-np.inf)
        return _best_first(rows, scores, query, undrawn)

    def best(count: int) -> np.ndarray:
        depth = 2 * query.shortlist
        while depth < len(order) and drawn(depth)[1] < count:
            depth *= _DEEPER
        return drawn(depth)[0][:count]

    return _within_caps(query, best)


def _new_rows(query: Query, trained: int) -> np.ndarray:
    return np.arange(trained, len(query.selection.listing) if query.selection else trained)


def _best_first(rows: np.ndarray, scores: np.ndarray, query: Query, others: float) -> tuple[np.ndarray, int]:
    """Those that the rules allow, and how many of them surely beat any row that scores at most `others`."""
    if query.selection:
        scores, others = scores + query.selection.gains(rows), others + query.selection.most_gain
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores != -np.inf)]
    return rows[order], int(np.count_nonzero(scores[order] >= others))


def _within_caps(query: Query, best: Callable[[int], np.ndarray]) -> np.ndarray:
    if not query.selection:
        return np.sort(best(query.shortlist))
    return query.selection.shortlist(best, query.shortlist, query.top_k)


def _narrow(
    scores: Tensor, queries: Sequence[Query], trained: int, adjustments: tuple[np.ndarray, ...]
) -> list[np.ndarray]:
    """scores: [B, rows], which this changes."""
    owners, rows, shifts = (upload(scores.device, x) for x in adjustments)
    scores.view(-1).index_add_(0, owners * scores.shape[1] + rows, shifts)
    for own, selection in zip(scores, (query.selection for query in queries), strict=True):
        if (size := len(selection.listing) if selection else trained) < len(own):
            own[size:].fill_(-torch.inf)  # added since the request came
        if selection and (selection.filter or selection.adds_to_scores):
            own[:size] += upload(scores.device, selection.all_gains())
    first = _top(scores, size := max(query.shortlist for query in queries))

    def best(at: int, count: int) -> np.ndarray:
        return first[at][:count] if count <= size else _top(scores[at : at + 1], count)[0]

    return [_within_caps(query, partial(best, at)) for at, query in enumerate(queries)]


def _top(scores: Tensor, count: int) -> list[np.ndarray]:
    """The best rows of each line, best first, without those at minus infinity."""
    groups, rows = scores.shape[1] // _GROUP, None
    if groups > 4 * count:  # the best rows lie in the groups with the best peaks, and peaks are cheap
        peaks = scores[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1)
        members = groups * torch.arange(_GROUP, device=scores.device)
        rest = torch.arange(groups * _GROUP, scores.shape[1], device=scores.device).expand(len(scores), -1)
        rows = torch.cat([(peaks.topk(count, sorted=False).indices[..., None] + members).flatten(1), rest], 1)
        scores = scores.gather(1, rows)
    best, found = scores.topk(min(count, scores.shape[1]))
    found = (found if rows is None else rows.gather(1, found)).masked_fill(best == -torch.inf, -1)
    return [own[own >= 0] for own in download(found)]


def _adjustments(
    queries: Sequence[Query], retriever: Retriever | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sparse additions to the scores, as (query, row, amount): exclusions, lifts and counted evidence."""
    parts = []
    for at, query in enumerate(queries):
        for barred in query.excluded, *([query.selection.listing.barred] if query.selection else ()):
            parts.append((at, barred, np.full(len(barred), -np.inf)))
        parts += [(at, *query.lifts)] if query.lifts else []
    if retriever and any(retriever.blend.weights):
        histories = [query.history.items for query in queries]
        reached, offsets = end_to_end(lists := list(map(retriever.neighbours.reach, histories)))
        boosts = retriever.blend.boost(
            retriever.neighbours.evidence(*end_to_end(histories), reached, offsets)
        )
        parts += zip(range(len(queries)), lists, np.split(boosts, offsets[1:-1]), strict=True)
    owners, rows, amounts = zip(*parts, strict=True)
    return (
        np.repeat(owners, list(map(len, rows))),
        np.concatenate(rows),
        np.concatenate(amounts, dtype=np.float32),
    )
