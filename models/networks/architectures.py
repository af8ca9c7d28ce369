"""The networks that a model folder may name."""

from collections.abc import Callable

from .dien import Dien
from .hstu import Hstu
from .network import ActionHead, Network, Settings
from .transformer import Transformer

ARCHITECTURES: dict[str, Callable[[Settings, float], Network]] = {
    "transformer": Transformer,
    "hstu": Hstu,
    "dien": Dien,
}


def build_network(settings: Settings, dropout: float = 0.0) -> Network:
    network, actions = ARCHITECTURES[settings.arch](settings, dropout), len(settings.predicted)
    network.action_head = ActionHead(settings.width, actions) if actions > 1 else None
    return network
