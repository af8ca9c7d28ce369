"""From a request's ids to a query, which is in terms of table rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.jit import cached_jit
from ..attributes import Value
from ..catalogue.listing import Listing
from ..catalogue.selection import Selection
from ..catalogue.vocabulary import UNKNOWN, keys_of, subset, texts_at
from ..errors import RequestError
from ..events import NO_TIME, known_action
from ..feed import ANONYMOUS, search_key, user_key
from ..networks.history import Events
from ..networks.settings import Settings
from ..requests.forms import require_object
from ..requests.history import NO_HISTORY, History
from ..requests.rank import DEFAULT_TOP_K, Request
from ..requests.ranking import HistoryUse
from ..requests.rules import require_lengths
from ..signals.counters.live import LiveCounters
from ..signals.counters.recent import Entries
from ..signals.counters.state import MAX_HISTORY
from ..signals.counters.visitor import NO_ENTRIES, Visitor
from ..strings import Strings
from .actions import dislike_mask
from .batch import NO_ROWS, SHORTLIST, Query
from .exploration import Exploration
from .histories import (
    UNDATED,
    ActionNumbers,
    KeptHistory,
    ResolvedHistory,
    apart_from_dislikes,
    as_entries,
    events_of,
    newest_events,
)
from .live_catalogue import LiveCatalogue
from .stages import Stages

MAX_EXPLAINED = 1_000
NO_ATTRIBUTES: Mapping[str, Value] = {}
_NO_EVENTS = Events(NO_ROWS, NO_ROWS, NO_ROWS)


class Explained(NamedTuple):
    request: Request
    stored: History
    attributes: Mapping[str, Value]
    items: list[str]  # the history's distinct items, newest first


class Named(NamedTuple):
    """The candidates that a request names, without repeats and without those that it rules out."""

    rows: np.ndarray | None = None  # None for the whole catalogue
    ids: Strings | None = None  # only if the version scores unknown ids too
    gains: np.ndarray | None = None  # from boosts
    unscored: Sequence[str] = ()  # the unknown ids, otherwise
    distinct: int = 0  # how many, before the rules
    unknown: int = 0  # how many of them the version knows nothing of
    places: np.ndarray = NO_ROWS  # of each in the request's list, if the version scores unknown ids too


class Job(NamedTuple):
    """A request, resolved against one version: what to score, and what the reply needs beside the scores."""

    query: Query
    listing: Listing
    top_k: int | None
    weights: np.ndarray | None  # [predicted actions]
    history: HistoryUse
    named: Named
    unknown_actions: Sequence[str] = ()  # one for each event whose action the version does not know
    explained: Explained | None = None
    exploration: Exploration | None = None


class Resolver:
    def __init__(self, catalogue: LiveCatalogue, settings: Settings, stages: Stages) -> None:
        self._catalogue, self._settings, self._actions = catalogue, settings, ActionNumbers(settings)
        self._predicted = stages.outputs.actions or settings.predicted
        self._counters = stages.counters and stages.counters.live
        self._is_dislike = dislike_mask(settings) if settings.dislikes else None
        self._features, self._reads_search = stages.features, "search" in stages.sources
        self._popularity = stages.retriever.popularity
        self._known = stages.known_to_network
        self._with_surprises = any(source.reads_surprises for source in stages.sources.by_name.values())

    def resolve(
        self,
        request: Request,
        stored: History = NO_HISTORY,
        without: str | None = None,
        listing: Listing | None = None,
        attributes: Mapping[str, Value] = NO_ATTRIBUTES,
    ) -> Job:
        """`stored` are the user's events in the store, and `attributes` their attributes there.

        For an explanation, the history is taken `without` one item, and the catalogue as it was.
        """
        listing = self._catalogue.listing if listing is None else listing
        if request.search or request.features:
            self._require_reranking(request)
        if request.similar_to is not None:
            return _similar(request, request.similar_to, listing)
        if request.explain and (request.top_k or len(request.candidates or ())) > MAX_EXPLAINED:
            raise RequestError(f"explain: at most {MAX_EXPLAINED:,} items may be explained; set top_k")
        if request.exclude_seen is None and request.candidates is None:
            request = request._replace(exclude_seen=self._settings.exclude_seen)
        if request.context:
            require_object("context", request.context, self._settings.context)
        if self._counters:
            job = self._with_counters(self._counters, request, stored, attributes, without, listing)
        else:
            job = self._with_events(request, stored, attributes, without, listing)
        return self._exploring(job, request) if request.explore else job

    def _require_reranking(self, request: Request) -> None:
        field = "search" if request.search else "features"
        if request.candidates is None:
            raise RequestError(f"{field}: jagrank reranks what was found, so it needs `candidates`")
        if request.search and not self._reads_search:
            raise RequestError("search: this version was trained with no --search-col")
        if request.features and not self._features:
            raise RequestError("features: this version was trained with no --features")
        require_lengths("features", request.features or {}, len(request.candidates), "candidates")

    def _exploring(self, job: Job, request: Request) -> Job:
        seed, counters = request.seed, self._counters
        if seed is None:
            newest = counters.newest if counters else job.query.history.times.max(initial=0)
            seed = user_key(f"{request.user} {newest} {job.history.used}")

        def evidence(rows: np.ndarray, ids: Strings | None) -> np.ndarray:
            if counters and ids is not None:
                return counters.expected_labels(keys_of(ids))
            trained, learned = self._popularity.counts, self._catalogue.newcomers.learned
            later = [learned[row].events if row in learned else 0 for row in rows.tolist()]
            return np.where(rows < len(trained), trained.take(rows, mode="clip"), later)

        query = job.query._replace(explores=True, selection=job.query.selection or Selection(job.listing))
        return job._replace(query=query, exploration=Exploration(request.explore, seed, evidence))

    def _with_events(
        self,
        request: Request,
        stored: History,
        attributes: Mapping[str, Value],
        without: str | None,
        listing: Listing,
    ) -> Job:
        """The history is the events themselves, and only items of the catalogue can be scored."""
        history = stored.then(request.history)
        if isinstance(history, KeptHistory) and without is None:
            resolved = history.resolved(listing, self._resolve_history)
        else:
            resolved = self._resolve_history(history, listing, without)
        seen, newest, events, dislikes, use, strange = resolved
        if lifts := self._catalogue.newcomers.lifts(events.items):
            lifts = lifts.below(len(listing))  # an item may have come since the listing was taken

        selection, excluded = Selection.of(listing, request), _excluded_rows(request, listing, seen)
        named = _listed(request, listing, selection, excluded, history.items)
        timestamp = NO_TIME if request.timestamp is None else int(request.timestamp // 1)
        query = Query(events, named.rows, timestamp, selection=selection, lifts=lifts, dislikes=dislikes)
        if request.context or self._settings.has_user_file:
            user = ANONYMOUS if request.user is None else user_key(request.user)
            query = query._replace(user=user, context=request.context or {}, attributes=attributes)
        explained = None
        if request.explain:
            ids = texts_at(listing.vocabulary.ids, newest.items[::-1].copy())
            explained = Explained(request, stored, attributes, list(dict.fromkeys(ids)))
        job = Job(query, listing, request.top_k, self._weights(request), use, named, strange, explained)
        return _for_catalogue(job, excluded) if named.rows is None else job

    def _resolve_history(
        self, history: History, listing: Listing, without: str | None = None
    ) -> ResolvedHistory:
        seen = listing.find(history.items)
        if without is not None:
            seen[seen == listing.vocabulary.rows([without])] = UNKNOWN
        actions, strange = self._actions.of(history.actions)
        if strange:
            seen[actions == UNKNOWN] = UNKNOWN
        newest, use = newest_events(seen, actions, history.times, self._settings.max_history)
        return ResolvedHistory(seen, newest, *apart_from_dislikes(newest, self._is_dislike), use, strange)

    def _with_counters(
        self,
        counters: LiveCounters,
        request: Request,
        stored: History,
        attributes: Mapping[str, Value],
        without: str | None,
        listing: Listing,
    ) -> Job:
        """The history also has the labels that were counted, and any id can be scored."""
        visitor, strange = self._visitor(counters, request, stored, without, listing)
        if attributes:
            visitor = visitor._replace(features=counters.layout.coded_user(attributes))
        selection = Selection.of(listing, request)
        excluded_keys = keys_of(Strings.of(request.exclude)) if request.exclude else NO_ROWS
        if request.exclude_seen:
            seen = counters.read(visitor, NO_ROWS, NO_ROWS).history
            excluded_keys = np.concatenate([excluded_keys, seen["key"]])
        named, keys = _any_ids(request, listing, selection, excluded_keys)
        rows = NO_ROWS if named.rows is None else named.rows
        signals, history, forgotten, surprises = counters.read(visitor, keys, rows, self._with_surprises)

        used = min(len(history), max(MAX_HISTORY, self._settings.max_history))
        use = HistoryUse(used, 0, len(history) - used + forgotten)
        signed_events = events_of(history, self._known, self._settings.max_history)
        events, dislikes = apart_from_dislikes(signed_events, self._is_dislike)
        explained = None
        if request.explain:
            spelled = stored.then(request.history).items
            explained = Explained(
                request, stored, attributes, _ids_of(history[:used], spelled, listing, counters)
            )
        if named.rows is None:
            selection = selection or Selection(listing)
        else:
            visitor = visitor._replace(signals=signals)
            named = named._replace(unknown=counters.never_shown(signals[rows == UNKNOWN]))
        query = Query(
            events,
            named.rows,
            int(visitor.moment // 1),
            selection=selection,
            search=request.search,
            features=self._coded_features(request, named),
            dislikes=dislikes,
            visitor=visitor,
            surprises=surprises,
            ids=named.ids,
            excluded_keys=excluded_keys,
        )
        job = Job(query, listing, request.top_k, self._weights(request), use, named, strange, explained)
        if named.rows is None:
            return _for_catalogue(job, _excluded_rows(request, listing, history["row"].astype(np.int64)))
        return job

    def _coded_features(self, request: Request, named: Named) -> np.ndarray | None:
        if not self._features or request.candidates is None:
            return None
        coded = self._features.coded(request.features or {}, len(request.candidates))
        return coded if len(named.places) == len(request.candidates) else coded.take(named.places, 1)

    def _visitor(
        self, counters: LiveCounters, request: Request, stored: History, without: str | None, listing: Listing
    ) -> tuple[Visitor, Sequence[str]]:
        """The request as the counters read it, and the unknown actions among its events."""
        layout, context = counters.layout, request.context or {}
        moment = counters.next_moment if request.timestamp is None else request.timestamp

        def entries(history: History, undated: float) -> tuple[Entries, Sequence[str]]:
            if not len(history.items):
                return NO_ENTRIES, ()
            actions, strange = self._actions.of(history.actions)
            return as_entries(history, actions, undated, listing, layout), strange

        sent, strange = entries(request.history, moment)
        visitor = Visitor(
            user=ANONYMOUS if request.user is None else user_key(request.user),
            moment=float(moment),
            codes=np.array(layout.codes(context), np.int64),
            sent=sent,
            stored=entries(stored, UNDATED)[0],
            search=search_key(request.search) if request.search else 0,
            without=0 if without is None else int(keys_of(Strings.of([without]))[0]),
        )
        return visitor, strange

    def _weights(self, request: Request) -> np.ndarray | None:
        if request.weights is None:
            return None
        predicted = self._predicted
        weights = {known_action(name, predicted) or name: weight for name, weight in request.weights.items()}
        if strange := [action for action in weights if action not in predicted]:
            known = ", ".join(predicted) or "no actions"
            raise RequestError(f"weights: {strange[0][:60]!r} is not predicted; this model predicts {known}")
        return np.array([weights.get(action, 0.0) for action in predicted])


def _similar(request: Request, item: str, listing: Listing) -> Job:
    others = {"history": request.history.items, "user": request.user, "weights": request.weights}
    if given := [
        name
        for name, value in (others | {"explain": request.explain, "explore": request.explore}).items()
        if value
    ]:
        raise RequestError(f"similar_to: stands in place of a history, so it cannot go with `{given[0]}`")
    if (rows := listing.find(ids := Strings.of([item])))[0] == UNKNOWN:
        raise RequestError(f"similar_to: {item[:60]!r} is not in the catalogue; POST /v1/items adds one")
    request, selection = request._replace(exclude_seen=True), Selection.of(listing, request)
    excluded = _excluded_rows(request, listing, rows)
    named = _listed(request, listing, selection, excluded, ids)
    query = Query(_NO_EVENTS, named.rows, selection=selection, similar_to=int(rows[0]))
    job = Job(query, listing, request.top_k, None, HistoryUse(0, 0, 0), named)
    return _for_catalogue(job, excluded) if named.rows is None else job


def _excluded_rows(request: Request, listing: Listing, seen: np.ndarray) -> np.ndarray:
    excluded = listing.vocabulary.rows(request.exclude) if request.exclude else NO_ROWS
    return np.concatenate([excluded, seen]) if request.exclude_seen else excluded


def _for_catalogue(job: Job, excluded: np.ndarray) -> Job:
    top_k, items = job.top_k or DEFAULT_TOP_K, len(job.listing)
    shortlist = max(top_k, items if items <= 2 * SHORTLIST else SHORTLIST)  # so few need no narrowing
    query = job.query._replace(excluded=excluded[excluded != UNKNOWN], shortlist=shortlist, top_k=top_k)
    return job._replace(query=query, top_k=top_k)


def _listed(
    request: Request, listing: Listing, selection: Selection | None, excluded: np.ndarray, seen: Strings
) -> Named:
    """The request's candidates, of which only those of the catalogue are scored."""
    if (ids := request.candidates) is None:
        return Named()
    all_rows = listing.find(ids)
    rows, _, any_unknown = distinct_known(all_rows, excluded)
    unscored, gains = [], None
    if any_unknown:
        unwanted = {*request.exclude, *(seen.tolist() if request.exclude_seen else ())}
        unknown_ids = dict.fromkeys(texts_at(ids, np.flatnonzero(all_rows == UNKNOWN)))
        unscored = [item for item in unknown_ids if item not in unwanted]
    count, unknown = len(rows) + len(unscored), len(unscored)
    if selection:
        allowed = (gains := selection.gains(rows)) != -np.inf
        rows, gains = rows[allowed], gains[allowed]
        unscored = unscored if unscored and selection.gains(np.array([UNKNOWN])) != -np.inf else []
    return Named(rows, None, gains, unscored, count, unknown)


def _any_ids(
    request: Request, listing: Listing, selection: Selection | None, excluded_keys: np.ndarray
) -> tuple[Named, np.ndarray]:
    """The request's candidates, all of which are scored, and their keys."""
    if (ids := request.candidates) is None:
        return Named(), NO_ROWS
    keys, places, _ = distinct_known(keys_of(ids), excluded_keys)
    rows, gains = listing.find(ids)[places], None
    if selection:
        allowed = (gains := selection.gains(rows)) != -np.inf
        keys, places, rows, gains = keys[allowed], places[allowed], rows[allowed], gains[allowed]
    return Named(
        rows, ids if len(keys) == len(ids) else subset(ids, places), gains, (), len(keys), places=places
    ), keys


def _ids_of(history: Entries, spelled: Strings, listing: Listing, counters: LiveCounters) -> list[str]:
    """The history's distinct items. The counters keep only keys, so an id that nothing spells is left out."""
    rows = history["row"].astype(np.int64)
    ids = spelled.tolist() + texts_at(listing.vocabulary.ids, rows[(rows >= 0) & (rows < len(listing))])
    by_key = counters.newcomers() | dict(zip(keys_of(Strings.of(ids)).tolist(), ids, strict=True))
    return [by_key[key] for key in dict.fromkeys(history["key"].tolist()) if key in by_key]


@cached_jit
def distinct_known(rows: np.ndarray, excluded: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The distinct rows in the order sent, where each first stands, and the number of unknown ones."""
    mask = 63
    while mask < 4 * (len(rows) + len(excluded)):
        mask = 2 * mask + 1
    met, wanted, count, unknown = np.full(mask + 1, UNKNOWN), np.empty((2, len(rows)), np.int64), 0, 0
    for index in range(-len(excluded), len(rows)):
        row = excluded[index] if index < 0 else rows[index]
        slot = (row * 0x9E3779B1 >> 12) & mask
        while met[slot] != UNKNOWN and met[slot] != row:
            slot = (slot + 1) & mask
        if index >= 0 and row == UNKNOWN:
            unknown += 1
        elif index >= 0 and met[slot] == UNKNOWN:
            wanted[0, count], wanted[1, count], count = row, index, count + 1
        met[slot] = row
    return wanted[0, :count], wanted[1, :count], unknown
