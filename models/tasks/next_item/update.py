"""Retraining on an event log. The head stays as it is."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...feed import Erasures
from ...logs.event_log import EventLog
from ...ranker import Ranker
from ...storage.model import Model
from ...training.learner import Learner
from ...training.options import TrainOptions
from ...training.origin import Origin
from ...training.progress import Progress
from ...training.retraining import FEWEST_HELD_OUT, HELD_OUT_SHARE, TooFew
from ...training.sequences.update import SequenceUpdate
from ..data import Data
from .trending import boundary_of
from .trial import EventTrial, at_most, targets_after

_MOST_TARGETS = 3_000


class NextItemUpdate:
    refusal = None

    def __init__(
        self,
        live: Ranker,
        log: EventLog,
        end: float,
        data: Data,
        options: TrainOptions,
        erasures: Erasures,
        progress: Progress,
    ) -> None:
        new, targets = np.flatnonzero(log.moments > end), targets_after(log, end, live)
        # Where times tie, each user's last events count as the newest.
        to_go = log.offsets[log.offsets.searchsorted(new, "right")] - new
        count = int(len(new) * min(HELD_OUT_SHARE, _MOST_TARGETS / max(1, len(targets))))
        held_out = new[np.lexsort([-to_go, log.moments[new]])[len(new) - count :]]
        judged = np.intersect1d(targets, held_out)
        if len(judged) < FEWEST_HELD_OUT:
            raise TooFew(f"{len(new):,} events")
        learned = at_most(_MOST_TARGETS // 3, np.setdiff1d(targets, held_out))
        self.trial = EventTrial(log, np.append(learned, judged), progress)
        self.new, self.held_out = len(new), len(judged)

        if log.timed and Origin.in_report(live.model.report).end is None:
            options = replace(options, without=(*options.without, "time"))
        self.options, self._log, self._progress = options, log, progress
        self._sequences = SequenceUpdate(live.model, log, end, data.items, options, data.users, erasures)
        self._ends = log.offsets[1:].copy()
        np.minimum.at(self._ends, self._sequences.data.owners(held_out), held_out)

    def learner(self, scratch: Path) -> AbstractContextManager[Learner]:
        return self._sequences.learner(scratch)

    def candidate(self, learner: Learner) -> Model:
        return self._learn(learner, self._ends)

    def final(self, learner: Learner) -> Model:
        return self._learn(learner, self._log.offsets[1:])

    def report(self, parent: dict[str, Any]) -> dict[str, Any]:
        return {"log": parent["log"] | {"events": parent["log"]["events"] + self.new}}

    def _learn(self, learner: Learner, ends: np.ndarray) -> Model:
        self._sequences.learn(learner, ends, self._progress)
        return self._sequences.model(learner, ends, boundary_of(self._log, time.time()))
