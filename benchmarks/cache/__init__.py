"""The embedding cache: its policy, its planner, and what serving and training lose to it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from .. import Row
from . import planning, serving, start_up, training
from .streams import FULL, GPU, QUICK, DriftingZipf, online_retail


def run(device: torch.device, quick: bool) -> Iterator[Row]:
    """On a GPU, only the cases that need a real link run."""
    on_gpu = device.type == "cuda"
    sizes = QUICK if quick else GPU if on_gpu else FULL
    zipf = DriftingZipf(sizes.items)
    if not on_gpu:
        stream = zipf.stream(sizes.draws)
        for each in filter(None, [stream, online_retail()]):
            yield from planning.rows_copied(each)
        yield from planning.speed(stream, sizes.rounds)

    with tempfile.TemporaryDirectory() as folder:
        model = serving.stored_model(Path(folder), zipf)
        batches = serving.query_batches(zipf, sizes)
        if on_gpu:
            yield from serving.throughput(model, batches, sizes.rounds, device, share=0.05)
        else:
            yield from serving.waiting(model, batches)
            yield from serving.throughput(model, batches, sizes.rounds, device, share=0.01)
            yield from start_up.readiness(Path(folder), batches[: sizes.batches], sizes.items // 100)

    workload = training.Workload(zipf, sizes, device)
    yield from training.against_peers(workload) if on_gpu else training.over_a_slow_link(workload)
