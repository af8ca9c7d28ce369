"""What a user can say about a training run."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from ..errors import InputError
from ..networks.settings import SIZES, Settings

SplitKind = Literal["last", "time", "none"]
Effort = Literal["quick", "default", "best"]
Part = Literal["neighbours", "time", "features", "head", "trend"]
RARE_REPEATS = 0.01  # where users repeat less of their events, what they have seen is left out by default
_RANGES = {
    "epochs": (1, 2**31),
    "seed": (0, 2**63 - 1),
    "cache_rows": (1, 2**62),
    **{name: (1, most) for name, most in SIZES.items()},
}


@dataclass(frozen=True)
class TrainOptions:
    arch: str = Settings.arch
    width: int | None = None  # these two follow the log's size
    layers: int | None = None
    heads: int = Settings.heads
    effort: Effort = "default"
    text_model: str | None = None
    epochs: int | None = None  # at most; early stopping usually comes first
    seed: int = 0
    max_history: int = Settings.max_history
    split: SplitKind = "last"
    target_actions: tuple[str, ...] = ()
    cache_rows: int | None = None
    device: str = "auto"
    without: tuple[Part, ...] = ()  # these two are for measuring what each part is worth
    term: bool = False  # whatever the effort

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be a whole number from {least} to {most:,}, not {value!r}")
        if self.split not in get_args(SplitKind):
            raise InputError(f"--split must be last, time or none, not {self.split!r}")
        if self.effort not in get_args(Effort):
            raise InputError(f"--effort must be quick, default or best, not {self.effort!r}")

    @property
    def tries_term(self) -> bool:
        """The built-in attention networks gain nothing by a candidate-aware term. Others may need it."""
        return self.term or self.arch not in ("transformer", "hstu")

    def settings(self, **from_the_log: Any) -> Settings:
        width, layers = self.width or Settings.width, self.layers or Settings.layers
        return Settings(self.arch, width, self.heads, layers, self.max_history, **from_the_log)


@dataclass(frozen=True)
class Recipe:
    """How gradient descent runs."""

    step_events: int
    dropout: float
    negatives: int = 1_024
    targets: tuple[float, ...] = (1.0, 0.4, 0.2)  # how much the next event counts, and those after it
    dense_rate: float = 2e-3
    table_rate: float = 0.1
    initial_scale: float = 0.05
    id_dropout: float = 0.2  # the share of a step's items that only their attributes and names stand for
    average_epochs: int = 1  # the weights are averaged over about so many
