"""Running epochs: until validation levels off, and then a few more over the held-out events."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .checkpoints import Checkpoints, Curve
from .learner import Learner, Loss, MakeEpoch
from .options import TrainOptions
from .progress import Progress

_MOST_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 200, 20


class Validation(NamedTuple):
    name: str
    measure: Callable[[], float]  # higher is better
    spacing: int = 1  # in epochs
    real_gain: float = 0.01  # the share by which a figure must beat the record to count
    patience: int = 4  # the fewest epochs to wait for that


class Trainer:
    def __init__(self, learner: Learner, loss: Loss, options: TrainOptions, progress: Progress) -> None:
        self._learner, self.loss, self._options = learner, loss, options
        self._progress, self._epochs = progress, 0

    def learn(self, make_epoch: MakeEpoch, validation: Validation | None, checkpoints: Checkpoints) -> Curve:
        """Stop early, and go back to the average weights as of the best epoch."""
        most = self._options.epochs or (_MOST_EPOCHS if validation else _EPOCHS_WITHOUT_VALIDATION)
        if curve := checkpoints.curve():
            self._learner.restore(checkpoints.load(len(curve)))
        while len(curve) < most and not (validation and _has_levelled_off(curve, validation)):
            number = len(curve) + 1
            label = f"Epoch {number}"
            if validation and (checked := [entry["validation"] for entry in curve if "validation" in entry]):
                label += f", best validation {validation.name} {max(checked):.4f}"
            curve.append({"epoch": number, "loss": self._epoch(make_epoch, number, 1.0, label)})
            self._learner.average(number)
            if validation and (number % validation.spacing == 0 or number == most):
                self._learner.swap_with_average()
                curve[-1]["validation"] = validation.measure()
                self._learner.swap_with_average()
            checkpoints.save(self._learner.snapshot(), curve, best_epoch(curve))
        self._learner.restore(checkpoints.load(best_epoch(curve)))
        self._learner.swap_with_average()
        self._epochs = len(curve)
        return curve

    def catch_up(self, make_epoch: MakeEpoch, rate_factors: tuple[float, ...]) -> None:
        """A few epochs at falling learning rates, which take in the events that were held out."""
        for factor in rate_factors[-min(len(rate_factors), self._epochs) :]:
            self._epochs += 1
            self._epoch(make_epoch, self._epochs, factor, "Learning the held-out events")

    def _epoch(self, make_epoch: MakeEpoch, number: int, rate_factor: float, label: str) -> float:
        advance = partial(self._progress, label)
        return self._learner.run_epoch(make_epoch, self.loss, number, rate_factor, advance)


def _has_levelled_off(curve: Curve, validation: Validation) -> bool:
    record, set_at = -1.0, len(curve)
    for entry in curve:
        if "validation" in entry and entry["validation"] > record * (1 + validation.real_gain):
            record, set_at = entry["validation"], entry["epoch"]
    return len(curve) - set_at >= max(validation.patience, 3 * validation.spacing, set_at // 5)


def best_epoch(curve: Curve) -> int:
    """The first epoch with the best validation figure, or the latest if none was checked."""
    checked = [entry for entry in curve if "validation" in entry]
    return max(checked, key=lambda entry: entry["validation"])["epoch"] if checked else len(curve)
