"""Sequence rankers: load a trained model folder and rank in this process."""

from typing import TYPE_CHECKING, Any

from .errors import InputError, RequestError
from .requests.ranking import HistoryUse, RankedItem, Ranking

if TYPE_CHECKING:
    from .ranker import Ranker

__all__ = ["HistoryUse", "InputError", "RankedItem", "Ranker", "Ranking", "RequestError"]


def __getattr__(name: str) -> Any:
    """Torch takes seconds to import, and the client and the log reader do without it."""
    if name != "Ranker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .ranker import Ranker

    return Ranker
