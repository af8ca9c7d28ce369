"""A network that learns to predict each user's next event, whatever the version's task."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...embeddings.placement import serving_table
from ...networks.settings import Settings
from ...scoring.scorer import Scorer
from ...scoring.stages import Stages
from ...signals.retriever import Blend
from ...signals.sources.likeness import Likeness
from ...storage.model import Model
from ..checkpoints import Checkpoints, Curve
from ..learner import Learner, Loss, MakeEpoch
from ..progress import Progress
from ..trainer import Trainer, Validation
from .dataset import Dataset
from .loss import step_loss
from .past import Past
from .plans import Plan
from .ranks import by_model, judge
from .steps import Epoch

_CHECK_SHORTLIST, _CHECK_TARGETS = 100, 4_000
_LARGE_EVENTS = 250_000


class TrainedNetwork:
    def __init__(
        self, learner: Learner, settings: Settings, plan: Plan, data: Dataset, progress: Progress
    ) -> None:
        self.learner, self.settings, self._plan, self._data = learner, settings, plan, data
        self._trainer = Trainer(learner, self._loss(plan.options.tries_term), plan.options, progress)
        self.curve: Curve = []

    def learn(self, past: Past, checkpoints: Checkpoints) -> None:
        """Train the network until it stops gaining on the past's targets."""
        if not past.is_learnable:
            return
        if isinstance(audiences := past.source("company"), Likeness):
            self.learner.start_near(audiences.trained)
        self.curve = self._trainer.learn(self._epochs(past.ends), self._validation(past), checkpoints)

    def catch_up(self, past: Past, rate_factors: tuple[float, ...], with_term: bool) -> None:
        """A few more epochs, which take in the events of a later past."""
        if past.is_learnable:
            self._trainer.loss = self._loss(with_term)
            self._trainer.catch_up(self._epochs(past.ends), rate_factors)

    @contextmanager
    def scorer(self, stages: Stages, past: Past) -> Iterator[Scorer]:
        """The version as it would be served now."""
        learner, popularity = self.learner, stages.retriever.popularity
        placement = learner.device, self._plan.options.cache_rows
        table = serving_table(
            learner.export(past.frequencies), popularity.order, popularity.counts, *placement
        )
        with closing(table):
            yield Scorer(learner.network.eval(), table, stages)

    def model(self, stages: Stages, past: Past, report: dict[str, Any]) -> Model:
        return self.learner.model(self.settings, past.frequencies, stages, report)

    def _loss(self, with_term: bool) -> Loss:
        exclude_seen = self.settings.exclude_seen
        return partial(step_loss, recipe=self._plan.recipe, exclude_seen=exclude_seen, with_term=with_term)

    def _epochs(self, ends: np.ndarray) -> MakeEpoch:
        return partial(Epoch, self._data, ends, self._plan.recipe, self.settings.max_history)

    def _validation(self, past: Past) -> Validation | None:
        """Validation NDCG of the network's dot product, without the head."""
        past = past.sampled(_CHECK_TARGETS)

        def measure() -> float:
            with self.scorer(past.blended(Blend()), past) as scorer:
                ranks = judge(by_model(scorer, past, _CHECK_SHORTLIST), past).ranks
            return float((1 / np.log2(1 + ranks)).mean())

        # Checks are spaced so that they cost a fraction of the training between them.
        tokens = (past.history_lengths.clip(max=past.settings.max_history) + _CHECK_SHORTLIST).sum()
        spacing = int(np.clip(tokens // (2 * past.frequencies.sum()), 1, 2))
        validation = Validation(f"NDCG@{_CHECK_SHORTLIST}", measure, spacing)
        if past.frequencies.sum() > _LARGE_EVENTS:  # each epoch then has many steps, and takes long
            validation = validation._replace(real_gain=0.02, patience=3)
        return validation if len(past.targets) else None
