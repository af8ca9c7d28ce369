"""A version's settings."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["float32", "bfloat16", "float16", "int8"]  # of the products, when serving
SIZES = {"max_history": 10_000, "width": 4_096, "layers": 64, "heads": 256}  # the most of each


@dataclass(frozen=True)
class Settings:
    """A network's shape, its inputs, and what a request may give."""

    arch: str = "transformer"
    width: int = 64
    heads: int = 2
    layers: int = 2
    max_history: int = 512
    actions: tuple[str, ...] = ()  # numbered from 1
    predicted: tuple[str, ...] = ()  # those of them whose chances the network gives
    dislikes: tuple[str, ...] = ()  # those of them that count against an item
    exclude_seen: bool = False  # the default when ranking the whole catalogue
    context: tuple[str, ...] = ()  # the keys of a request's `context`
    has_user_file: bool = False
