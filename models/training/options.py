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
    table_rate: float = 0.1
    initial_scale: float = 0.05

    @staticmethod
    def suited_to(events: int, items: int, on_gpu: bool) -> "Recipe":
        # A small log needs small steps to get enough of them, and rare items need strong dropout.
        step_events = min(max(events // 48, 128), 16_384 if on_gpu else 2_048)
        return Recipe(step_events, dropout=0.5 if events < 40 * items else 0.2)
