"""Sequence rankers: train one, load one, rank in this process, or write an architecture of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, RequestError, StoreError
from .networks.settings import Settings
from .requests.ranking import HistoryUse, RankedItem, Ranking

if TYPE_CHECKING:
    from .api import train
    from .networks.architectures import register_architecture
    from .networks.history import Histories
    from .networks.network import Encoding, EventEmbedding, Network, Prefixes
    from .networks.transformer import Transformer
    from .ranker import Ranker

# Torch takes seconds to import, and the client and the log reader do without it.
_IMPORTED_ON_USE = {
    "register_architecture": "networks.architectures",
    "Histories": "networks.history",
    **dict.fromkeys(("Encoding", "EventEmbedding", "Network", "Prefixes"), "networks.network"),
    "Transformer": "networks.transformer",
    "Ranker": "ranker",
    "train": "api",
}
__all__ = [
    "Encoding",
    "EventEmbedding",
    "Histories",
    "HistoryUse",
    "InputError",
    "Network",
    "Prefixes",
    "RankedItem",
    "Ranker",
    "Ranking",
    "RequestError",
    "Settings",
    "StoreError",
    "Transformer",
    "register_architecture",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_IMPORTED_ON_USE[name]}", __name__), name)
