"""The networks that a model folder may name."""

from collections.abc import Callable

from .network import Network, Settings
from .transformer import Transformer

ARCHITECTURES: dict[str, Callable[[Settings, float], Network]] = {"transformer": Transformer}


def build_network(settings: Settings, dropout: float = 0.0) -> Network:
    return ARCHITECTURES[settings.arch](settings, dropout)
