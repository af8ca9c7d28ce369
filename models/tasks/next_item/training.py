"""The rest of a run on an event log: fit the head on validation events, test it, and learn those too."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from ...logs.event_log import EventLog
from ...storage.model import Model
from ...training.options import TrainOptions
from ...training.progress import Progress
from ...training.sequences.dataset import Dataset
from ...training.sequences.network import TrainedNetwork
from ...training.sequences.past import Past
from ...training.sequences.plans import Shape
from ...training.sequences.splits import Holdout, split
from ..data import Data
from .evaluation import evaluate, with_live_counts
from .fitting import FittedHead
from .trending import boundary_of

_SETTLING_RATES, _CATCH_UP_RATES = (0.5, 0.25, 0.1), (0.3, 0.1)


class NextItemTraining:
    def __init__(self, log: EventLog, files: Data, options: TrainOptions, progress: Progress) -> None:
        data = Dataset.of(log, files.items, options, users=files.users)
        validation, self._test = split(data, options.split, np.random.default_rng(options.seed))
        self._data = replace(data, items=data.items.with_text(files.items, options.text_model, progress))
        self.log, self._options, self._progress = log, options, progress
        self._settings = data.settings(options, self._test.ends)
        self.first, self.shape = self._past(validation), Shape.of(data, self._test.ends)

    def contents(self) -> list[np.ndarray]:
        return self._data.contents()

    def finish(self, network: TrainedNetwork) -> Model:
        self._progress("Fitting the head", 0)
        fitted = FittedHead.fit(network, self.first, self._test.ends, self._options)
        with_term, before_test = bool(fitted.blend.term), self._past(self._test)
        network.catch_up(before_test, _SETTLING_RATES, with_term)

        report = {"split": self._options.split, "model": None, "popularity": None} | fitted.parts()
        if len(before_test.targets):
            self._progress("Testing", 0)
            report |= self._tested(network, fitted, before_test)
        del before_test  # its sources are large

        everything = self._past(Holdout(self._data.offsets[1:], self._test.targets[:0]))
        if (everything.ends != self._test.ends).any():
            network.catch_up(everything, _CATCH_UP_RATES, with_term)
        stages = fitted.stages(everything)
        if fitted.trend:
            trend = fitted.trend.after(self._data, everything.ends, boundary_of(self.log, time.time()))
            stages = stages.with_source("trend", trend)
        return network.model(stages, everything, report)

    def _tested(self, network: TrainedNetwork, fitted: FittedHead, past: Past) -> dict[str, Any]:
        with network.scorer(fitted.stages(past), past) as scorer:
            report = evaluate(scorer, past)
            if fitted.trend and self._options.split == "time":
                report["with_live_counts"] = with_live_counts(scorer, past, fitted.trend)
        return report

    def _past(self, holdout: Holdout) -> Past:
        return Past(self._data, holdout, self._settings, self._options)
