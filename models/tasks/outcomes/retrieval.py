"""Fitting the retriever to draw what the head would put first.

A log says nothing of the items that were not shown, but the head scores every item. So the retriever's linear
score is fitted to the head's, over the catalogue, for some of the log's newest users.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from ...catalogue.vocabulary import subset
from ...logs.event_log import EventLog, context_at
from ...logs.impression_log import ImpressionLog
from ...ranker import Ranker
from ...requests.history import NO_HISTORY, History
from ...requests.rank import Request
from ...scoring.head import Head
from ...scoring.scorer import Scores
from ...signals.context import MISSING, ContextColumn
from ...signals.counters.retrieval import ContextShifts, Retrieval, merit_signals
from ...signals.neighbours import CHANNELS
from ...signals.source import Sources
from ...signals.sources.blended import Evidence
from ...signals.sources.network import NetworkOutputs
from ...storage.model import Model
from ...training.histories import Histories
from ...training.options import TrainOptions
from ...training.retraining import ranker_of
from ...training.sequences.ranks import TOP

_USERS = 40  # for the fit, and as many others to measure it on
_ITEMS = 3_000  # for the weights, and in one request
_MOST_SCORES = 200_000  # in a pass over the catalogue, if that leaves at least _FEWEST_USERS
_FEWEST_USERS = 2
_RIDGE = 1e-2
_CONTEXTS, _UNSTATED_SHARE = 6, 0.05
_LEAST_SHIFT = 0.05  # the deviation over items, in logits


class _Asker(NamedTuple):
    request: Request
    stored: History

    def given(self, context: Mapping[str, str]) -> "_Asker":
        return self._replace(
            request=self.request._replace(context={**(self.request.context or {}), **context})
        )


def with_retrieval(
    model: Model, log: ImpressionLog, events: EventLog | None, device: torch.device, options: TrainOptions
) -> tuple[Model, float]:
    """The model with a fitted retriever, and the share of the head's best ten that its shortlists hold."""
    askers = list(islice(_newest_users(log, events, model.settings.max_history), 2 * _USERS))
    affordable = max(_FEWEST_USERS, _MOST_SCORES // len(model.vocabulary))
    with ranker_of(_reading_more(model), device, options) as probe:
        model = _fitted(model, probe, askers[::2], affordable, log)
    with ranker_of(model, device, options) as ranker:
        return model, float(np.mean([_recall(ranker, x) for x in (askers[1::2] or askers)[:affordable]]))


def _newest_users(log: ImpressionLog, events: EventLog | None, most_events: int) -> Iterator[_Asker]:
    """A request for each user, the most recently active first, in the context of their last slate."""
    numbers = {user: number for number, user in enumerate(events.user_ids if events else ())}
    histories, newest_first = events and Histories(events), log.users[::-1]
    for slate in (len(log.users) - 1 - np.sort(np.unique(newest_first, return_index=True)[1])).tolist():
        user, stored = log.user_ids[log.users[slate]], NO_HISTORY
        if events and histories and user in numbers:
            start, stop = events.offsets[numbers[user] : numbers[user] + 2].tolist()
            stored = histories.between(max(start, stop - most_events), stop)
        yield _Asker(
            Request(user=user or None, context=context_at(log.context, slate), exclude_seen=False), stored
        )


def _reading_more(model: Model) -> Model:
    """A version that reads what the retriever has, beside all that the head does."""
    stages = model.stages
    sources = Sources({"network": NetworkOutputs(), "evidence": Evidence()} | stages.sources.by_name)
    blank = Head.blank(stages.outputs.logits, sources.width)
    return replace(model, stages=stages._replace(sources=sources, head=blank))


def _fitted(
    model: Model, probe: Ranker, askers: Sequence[_Asker], affordable: int, log: ImpressionLog
) -> Model:
    stages, read = model.stages, probe.model.stages.sources
    assert stages.counters and probe.counters
    context = stages.counters.layout.context
    usual = {column.name: column.values[0] for column in context if column.values}
    askers = [asker.given(usual) for asker in askers]
    columns = {
        (name, signal): at
        for name, source in read.by_name.items()
        for at, signal in enumerate(source.signals, read.columns[name].start)
    }
    of_sources = [(name, x) for name, source in read.by_name.items() for x in source.personal_signals]
    of_blend = [("network", "dot product"), *(("evidence", channel) for channel in CHANNELS)]
    merits = [("counters", signal) for signal in merit_signals(stages.counters.layout)]
    personal, shared = ([columns[key] for key in keys] for keys in (of_blend + of_sources, merits))
    of_head = np.r_[tuple(read.columns[name] for name in stages.sources.by_name)]

    def scored(asker: _Asker, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The head's scores, the signals that depend on the user, and those that do not."""
        signals = np.concatenate([np.asarray(found.signals) for found in _scores(probe, asker, rows)])
        return stages.head.logits(signals.take(of_head, 1))[:, 0], signals[:, personal], signals[:, shared]

    # The weights come from the popular items and a sample of the others.
    order, half = model.popularity.order.astype(np.int64), _ITEMS // 2
    sample = np.append(order[:half], np.random.default_rng(0).permutation(order[half:])[:half])
    scores, own, of_items = map(np.stack, zip(*(scored(asker, sample) for asker in askers), strict=True))
    own_weights = _regression(*(_interaction(x).reshape(scores.size, -1) for x in (own, scores[..., None])))
    merit_weights = _regression(of_items[0], (scores - own @ own_weights).mean(0)[:, None])
    dot, *evidence = own_weights[: len(of_blend)].tolist()
    weights = defaultdict[str, dict[str, float]](dict)  # by source, and then by signal
    fitted = np.append(own_weights[len(of_blend) :], merit_weights).tolist()
    for (name, signal), weight in zip(of_sources + merits, fitted, strict=True):
        weights[name][signal] = weight

    # An item's prior is what those weights leave unexplained.
    everything, prior = (
        np.arange(len(order)),
        -Retrieval(probe.counters, weights["counters"], ContextShifts()).merits().astype(np.float64),
    )
    for asker in (askers := askers[:affordable]):
        scores, own, _ = scored(asker, everything)
        prior += (scores - own @ own_weights) / len(askers)

    # In another context, the head may favour other items.
    few, others = askers[: len(askers) // _CONTEXTS + 1], _other_contexts(log, context)
    shifts = np.zeros((len(others), len(everything)), np.float32)
    for asker in few if others else ():
        base = scored(asker, everything)[0]
        for shift, (column, code) in zip(shifts, others, strict=True):
            value = "" if code == MISSING else context[column].values[code - 1]
            shift += (scored(asker.given({context[column].name: value}), everything)[0] - base) / len(few)
    shifts -= shifts.mean(1, keepdims=True)
    matters = shifts.std(1) > _LEAST_SHIFT
    by_context = ContextShifts(np.array(others, np.int64).reshape(-1, 2)[matters], shifts[matters])
    stages = stages.with_source("counters", replace(stages.counters, context_shifts=by_context))

    blend = replace(stages.retriever.blend, dot=dot, weights=tuple(evidence))
    retriever = stages.retriever._replace(blend=blend, prior=(prior - prior.mean()).astype(np.float32))
    for name, own in weights.items():
        stages = stages.with_source(name, replace(stages.sources.by_name[name], retrieval_weights=own))
    return replace(model, stages=stages._replace(retriever=retriever))


def _other_contexts(log: ImpressionLog, context: Sequence[ContextColumn]) -> list[tuple[int, int]]:
    """Columns and codes: the commonest after each column's first, and no value, which callers often send."""
    shares = {}
    for at, column in enumerate(context):
        if column.values:
            counts = np.bincount(column.code_all(log.context[column.name])) / len(log.users)
            counts[MISSING] += _UNSTATED_SHARE
            shares |= {(at, code): share for code, share in enumerate(counts) if code != 1 and share > 0.005}
    return sorted(shares, key=shares.__getitem__, reverse=True)[:_CONTEXTS]


def _interaction(values: np.ndarray) -> np.ndarray:
    """[users, items, n], without each user's mean and each item's."""
    values = values - values.mean(0)
    return values - values.mean(1, keepdims=True)


def _regression(signals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge weights [S] from [N, S] and [N, 1]. A signal that never varies gets 0."""
    centred = signals - signals.mean(0, np.float64)
    spreads = centred.std(0)
    factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-5)
    standard = centred * factors
    products = standard.T @ standard / len(standard) + _RIDGE * np.eye(len(factors))
    return factors * np.linalg.solve(products, standard.T @ targets[:, 0] / len(standard))


def _scores(ranker: Ranker, asker: _Asker, rows: np.ndarray) -> Iterator[Scores]:
    parts = (
        subset(ranker.model.vocabulary.ids, rows[at : at + _ITEMS]) for at in range(0, len(rows), _ITEMS)
    )
    requests = (asker.request._replace(candidates=ids) for ids in parts)
    return ranker.scorer.score_all(ranker.resolve(request, asker.stored).query for request in requests)


def _recall(ranker: Ranker, asker: _Asker) -> float:
    everything = np.arange(len(ranker.model.vocabulary))
    scores = np.concatenate([found.scores for found in _scores(ranker, asker, everything)])
    (shortlisted,) = ranker.scorer.score([ranker.resolve(*asker).query])
    return float(np.isin(np.argsort(-scores)[:TOP], shortlisted.rows).mean())
