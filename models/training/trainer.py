"""Running epochs: until validation levels off, and then a few more over the held-out events."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
from torch import Tensor

from ..embeddings.placement import serving_table
from ..scoring.counts import Blend
from ..scoring.scorer import Scorer
from .checkpoints import Checkpoints, Curve
from .learner import Learner
from .next_item.evaluation import by_model, judge
from .next_item.past import Past
from .options import TrainOptions

Progress = Callable[[str, float], None]  # what is going on, and the share of it that is done

_MOST_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 200, 20
_CHECK_SHORTLIST = 100
_REAL_GAIN = 0.01


class Trainer:
    def __init__(self, learner: Learner, vectors: Tensor, options: TrainOptions, progress: Progress) -> None:
        """vectors: [items, W], room for the exported table."""
        self._learner, self._vectors, self._options = learner, vectors, options
        self._progress, self._epochs = progress, 0

    @contextmanager
    def scorer(self, past: Past, blend: Blend) -> Iterator[Scorer]:
        """The model as it would be served now."""
        self._learner.export(self._vectors, past.frequencies)
        order, counts = past.popularity.order, past.popularity.counts
        table = serving_table(self._vectors, order, counts, self._learner.device, self._options.cache_rows)
        with closing(table):
            yield Scorer(self._learner.network.eval(), table, past.counts(blend))

    def learn(self, past: Past, checkpoints: Checkpoints) -> Curve:
        """Stop early, and go back to the best epoch."""
        most = self._options.epochs or (_MOST_EPOCHS if len(past.targets) else _EPOCHS_WITHOUT_VALIDATION)
        # Checks are spaced so that they cost a fraction of the training between them.
        tokens = (past.history_lengths.clip(max=self._options.max_history) + _CHECK_SHORTLIST).sum()
        spacing = int(np.clip(tokens // (2 * past.frequencies.sum()), 1, 4))
        if curve := checkpoints.curve():
            self._learner.restore(checkpoints.load(len(curve)))
        while len(curve) < most and not _has_levelled_off(curve, spacing):
            number = len(curve) + 1
            checked = [entry["validation"] for entry in curve if "validation" in entry]
            label = f"Epoch {number}" + (f", best validation NDCG@100 {max(checked):.4f}" if checked else "")
            curve.append({"epoch": number, "loss": self._epoch(past.ends, number, 1.0, label)})
            if len(past.targets) and (number % spacing == 0 or number == most):
                with self.scorer(past, Blend()) as scorer:
                    ranks = judge(by_model(scorer, past, _CHECK_SHORTLIST), past).ranks
                curve[-1]["validation"] = float((1 / np.log2(1 + ranks)).mean())
            checkpoints.save(self._learner.snapshot(), curve, best_epoch(curve))
        self._learner.restore(checkpoints.load(best_epoch(curve)))
        self._epochs = len(curve)
        return curve

    def catch_up(self, ends: np.ndarray, rate_factors: tuple[float, ...]) -> None:
        """A few slowing epochs that take in the events which were held out."""
        for rate_factor in rate_factors[-min(len(rate_factors), self._epochs) :]:
            self._epochs += 1
            self._epoch(ends, self._epochs, rate_factor, "Learning the held-out events")

    def _epoch(self, ends: np.ndarray, number: int, rate_factor: float, label: str) -> float:
        return self._learner.run_epoch(ends, number, rate_factor, lambda done: self._progress(label, done))


def _has_levelled_off(curve: Curve, spacing: int) -> bool:
    record, set_at = -1.0, len(curve)
    for entry in curve:
        if "validation" in entry and entry["validation"] > record * (1 + _REAL_GAIN):
            record, set_at = entry["validation"], entry["epoch"]
    return len(curve) - set_at >= max(4, 3 * spacing, set_at // 5)


def best_epoch(curve: Curve) -> int:
    """The first epoch with the best validation figure, or the latest if none was checked."""
    checked = [entry for entry in curve if "validation" in entry]
    return max(checked, key=lambda entry: entry["validation"])["epoch"] if checked else len(curve)
