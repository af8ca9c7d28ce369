"""Sequence rankers: load a trained model folder and rank in this process."""

from .errors import InputError, RequestError
from .ranker import Ranker
from .ranking import HistoryUse, RankedItem, Ranking

__all__ = ["HistoryUse", "InputError", "RankedItem", "Ranker", "Ranking", "RequestError"]
