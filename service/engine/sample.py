"""Scoring a sample of impressions before they are counted, to tell how a version does as it serves."""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...models.errors import RequestError
from ...models.events import known_action
from ...models.feed import Erased, Fact, Labelled, user_key
from ...models.ranker import Ranker
from ...models.requests.rank import Request
from ...models.scoring.scorer import Scores
from ...models.signals.counters.layout import THRESHOLD
from ...models.stores.store import Impression
from ...models.strings import Strings
from ...models.training.measures import auc
from .stored_users import NOBODY, StoredUser

_KEPT_ROWS = 100_000
# All rows are scored until so many are used up. The steady rate keeps about half an hour, for late labels.
_FIRST_ROWS, _ROWS_A_SECOND = 40_000, 50
_FEWEST_LABELS = 30


class _Slate(NamedTuple):
    places: dict[str, int]  # by item
    predicted: np.ndarray  # the first label's chance, or the first value's amount
    observed: np.ndarray


class Sample:
    """A version's newest sampled slates, with what it predicted and what happened. Any thread may call it."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._outputs, self._lock = ranker, ranker.scorer.stages.outputs, threading.Lock()
        self._slates = dict[tuple[int, float], list[_Slate]]()  # by user and moment, as facts name them
        self._rows, self._allowance, self._allowed_at = 0, float(_FIRST_ROWS), time.monotonic()

    def score_some(self, impressions: Sequence[Impression], stored: Callable[[str], StoredUser]) -> None:
        """Score a sample of impressions that are about to be stored. It blocks."""
        chosen, queries = [], []
        for one in self._affordable(impressions):
            history, attributes = stored(one.user) if one.user else NOBODY
            with suppress(RequestError):  # an import may hold what this version does not take
                queries.append(self._ranker.resolve(self._request(one), history, attributes=attributes).query)
                chosen.append(one)
        for one, found in zip(chosen, self._ranker.scorer.score(queries), strict=True):
            places = {item: at for at, item in enumerate(self._ids(found))}
            with self._lock:
                slates = self._slates.setdefault((user_key(one.user), one.timestamp), [])
                if all(slate.places != places for slate in slates):  # or else it is a retry
                    slates.append(_Slate(places, found.actions[:, 0].copy(), np.zeros(len(places))))
                    self._rows += len(places)
                while self._rows > _KEPT_ROWS:
                    self._drop(next(iter(self._slates)))

    def follow(self, facts: Sequence[Fact]) -> None:
        first, is_value = self._outputs.actions[0], self._outputs.actions[0] in self._outputs.values
        with self._lock:
            if not self._slates:
                return
            for fact in facts:
                if isinstance(fact, Labelled) and (slates := self._slates.get((fact.user, fact.moment))):
                    slate = next((one for one in slates if fact.item in one.places), None)
                    if slate and (fact.action is None or known_action(fact.action, (first,))):
                        slate.observed[slate.places[fact.item]] += (fact.value or 0) if is_value else 1
            if erased := {fact.user for fact in facts if isinstance(fact, Erased)}:
                for key in [key for key in self._slates if key[0] in erased]:
                    self._drop(key)

    def figures(self) -> dict[str, float]:
        """The version's calibration and AUC, once the sample has enough labels."""
        with self._lock:
            slates = list(chain.from_iterable(self._slates.values()))
        predicted = np.concatenate([[], *(slate.predicted for slate in slates)])
        observed = np.concatenate([[], *(slate.observed for slate in slates)])
        if np.count_nonzero(observed) < _FEWEST_LABELS:
            return {}
        assert self._ranker.counters
        happened = (observed > 0) & (observed >= self._ranker.counters.layout.fixed.amounts[0, THRESHOLD])
        return {
            "calibration": predicted.mean() / observed.mean(),
            "auc": auc(predicted, happened) or math.nan,
        }

    def _affordable(self, impressions: Sequence[Impression]) -> list[Impression]:
        now, chosen = time.monotonic(), []
        with self._lock:
            self._allowance = min(_FIRST_ROWS, self._allowance + _ROWS_A_SECOND * (now - self._allowed_at))
            self._allowed_at = now
            for one in random.sample(impressions, len(impressions)) if self._allowance > 0 else ():
                if self._allowance > 0:
                    chosen.append(one)
                    self._allowance -= len(one.items)
        return chosen

    def _request(self, one: Impression) -> Request:
        context = {key: value for key, value in one.context.items() if key in self._ranker.settings.context}
        request = Request(candidates=Strings.of(one.items), user=one.user or None, timestamp=one.timestamp)
        features = one.features and {name: list(values) for name, values in one.features.items()}
        return self._ranker.without_unread(
            request._replace(context=context, search=one.search, features=features)
        )

    @staticmethod
    def _ids(found: Scores) -> list[str]:
        return found.ids.tolist() if found.ids else []

    def _drop(self, key: tuple[int, float]) -> None:
        self._rows -= sum(len(slate.places) for slate in self._slates.pop(key))
