"""What a user can say about a training run, and what follows from the log's shape."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from ..errors import InputError
from ..networks.settings import SIZES, Settings

SplitKind = Literal["last", "time", "none"]
Part = Literal["term", "neighbours", "time", "features"]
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
    width: int = Settings.width
    layers: int = Settings.layers
    heads: int = Settings.heads
    epochs: int | None = None  # at most; early stopping usually comes first
    seed: int = 0
    max_history: int = Settings.max_history
    split: SplitKind = "last"
    target_actions: tuple[str, ...] = ()
    cache_rows: int | None = None
    device: str = "auto"
    without: tuple[Part, ...] = ()  # for measuring what each part is worth

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be a whole number from {least} to {most:,}, not {value!r}")
        if self.split not in get_args(SplitKind):
            raise InputError(f"--split must be last, time or none, not {self.split!r}")

    def settings(self, **from_the_log: Any) -> Settings:
        return Settings(self.arch, self.width, self.heads, self.layers, self.max_history, **from_the_log)


@dataclass(frozen=True)
class Recipe:
    step_events: int
    dropout: float
    negatives: int = 1_024
    dense_rate: float = 2e-3
    table_rate: float = 0.2
    initial_scale: float = 0.05
    id_dropout: float = 0.2  # the share of a step's items that only their attributes and names stand for

    @staticmethod
    def suited_to(events: int, users: int, items: int, on_gpu: bool) -> "Recipe":
        # A small log needs small steps to get enough of them.
        step_events = min(max(events // 192, min(events // 48, 1_024), 128), 16_384 if on_gpu else 2_048)
        # Short histories and rare items are soon learned by heart.
        return Recipe(step_events, 0.2 if events > 50 * items else 0.3 if events > 20 * users else 0.5)
