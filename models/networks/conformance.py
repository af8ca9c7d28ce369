"""Trying an architecture on a toy batch, so that one that cannot work is refused before training."""

import numpy as np
import torch

from ..errors import InputError
from .architectures import BUILT_IN, build_network
from .history import Events, pack_histories
from .settings import Settings


@torch.no_grad()
def check_architecture(settings: Settings, device: torch.device) -> None:
    """Training reads the user at every event of a batch, and serving at the last. They must agree."""
    with torch.random.fork_rng([]):
        network, rows = build_network(settings).eval(), torch.randn(7, settings.width)
    if settings.arch in BUILT_IN:
        return
    network, rows, length = network.to(device), rows.to(device), min(3, settings.max_history)
    events = Events(np.arange(2 * length), np.zeros(2 * length, np.int64), 60 * np.arange(2 * length))
    both = pack_histories(events, np.array([length, length]), device)
    kept = max(1, length - 1)
    alone = pack_histories(events.take(slice(length, length + kept)), np.array([kept]), device)
    every, last = network.encode(rows, both, every_event=True).users, network.encode(rows, alone).users
    if (every.shape, last.shape) != ((2 * length, settings.width), (1, settings.width)):
        raise InputError(
            f"--arch {settings.arch}: `encode` must give users [histories, width], "
            "or [events, width] with every_event"
        )
    if not torch.allclose(every[length + kept - 1], last[0], atol=1e-3):
        raise InputError(
            f"--arch {settings.arch}: `encode` lets an event see later events or other histories, "
            "so training would read its own answers"
        )
