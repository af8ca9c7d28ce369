"""What a user can say about a training run, and what follows from the log's shape."""

from dataclasses import dataclass
from typing import Literal

SplitKind = Literal["last", "time", "none"]
Part = Literal["term", "neighbours", "time", "features"]


@dataclass(frozen=True)
class TrainOptions:
    arch: str = "transformer"
    epochs: int | None = None  # at most; early stopping usually comes first
    seed: int = 0
    max_history: int = 512
    split: SplitKind = "last"
    target_actions: tuple[str, ...] = ()
    cache_rows: int | None = None
    device: str = "auto"
    without: tuple[Part, ...] = ()  # for measuring what each part is worth


@dataclass(frozen=True)
class Recipe:
    step_events: int
    dropout: float
    negatives: int = 1_024
    dense_rate: float = 2e-3
    table_rate: float = 0.2
    initial_scale: float = 0.05

    @staticmethod
    def suited_to(events: int, users: int, items: int, on_gpu: bool) -> "Recipe":
        # A small log needs small steps to get enough of them.
        step_events = min(max(events // 192, min(events // 48, 1_024), 128), 16_384 if on_gpu else 2_048)
        # Short histories and rare items are soon learned by heart.
        return Recipe(step_events, 0.2 if events > 50 * items else 0.3 if events > 20 * users else 0.5)
