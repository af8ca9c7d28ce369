"""A scorer on the GPU's kernels, and its reference."""

import numpy as np
import pytest
import torch

from jagrank.models.devices import choose_device
from jagrank.models.embeddings.table import Table
from jagrank.models.events import NO_TIME
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.history import Events
from jagrank.models.networks.settings import Settings
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.scorer import Scorer
from jagrank.models.scoring.stages import Stages
from jagrank.models.signals.neighbours import Neighbours
from jagrank.models.signals.popularity import Popularity
from jagrank.models.signals.retriever import Blend, Retriever

ITEMS, DEVICE = 400, choose_device("auto")


def on_the_cpu(predicted=tuple("abc"), **shape):
    """Through PyTorch's modules, on weights that are all far from their first values."""
    torch.manual_seed(0)
    settings, nothing = (
        Settings(actions=tuple("abc"), predicted=predicted, **shape),
        np.zeros(ITEMS, np.float32),
    )
    network = build_network(settings).eval()
    for parameter in network.parameters():
        parameter.data += settings.width**-0.5 * torch.randn_like(parameter)
    stages = Stages.blended(
        Retriever(Popularity(nothing), np.ones(3), Neighbours.none(ITEMS), nothing, Blend()),
        predicted if len(predicted) > 1 else (),
    )
    scorer = Scorer(network, Table(0.3 * torch.randn(ITEMS, settings.width)), stages)
    scorer.forward = Forward(network)
    return scorer


def with_kernels(plain, dtype=torch.float32, history_bytes=0, device=DEVICE):
    pytest.importorskip("triton")
    from jagrank.models.scoring.gpu.forward import GpuForward

    scorer = Scorer(plain.network, plain.table, plain.stages)
    scorer.table = Table(plain.table.vectors.to(device))
    scorer.forward = GpuForward(plain.network, device, dtype, history_bytes)
    return scorer


def history(random, length):
    times = np.where(random.random(length) < 0.1, NO_TIME, (4 ** random.integers(9, size=length)).cumsum())
    return Events(random.integers(ITEMS, size=length), random.integers(4, size=length), times)
