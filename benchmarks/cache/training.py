"""Training in its steady state: the cache is full before the clock starts, and is flushed after it stops."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from jagrank.models.embeddings.pipeline import DEPTH, PipelinedTable
from jagrank.models.embeddings.trainable import TrainableTable, WorkingRows
from jagrank.models.networks.architectures import build_network
from jagrank.models.networks.history import Histories, pack_histories
from jagrank.models.networks.settings import Settings

from .. import Row
from ..timing import require_agreement
from .link import SlowLink
from .peers import StaticTable
from .streams import SHARES, DriftingZipf, Sizes

EVENTS = 64
WARM_UP = 2 * DEPTH
REPEATS = 3


class Step(NamedTuple):
    rows: np.ndarray
    histories: Histories | None = None  # None for a step that only brings its rows in
    targets: torch.Tensor | None = None  # [L + negatives], indices into `rows`


class Workload:
    """Sampled softmax through the transformer. Only the table is updated, so that every run starts alike."""

    def __init__(self, zipf: DriftingZipf, sizes: Sizes, device: torch.device) -> None:
        zipf.restart()
        settings, self.device, self.by_count = Settings(), device, zipf.by_count
        self.state = torch.rand(zipf.items, settings.width + 1)
        self._network = build_network(settings).to(device)
        self._steps = [self._draw_step(zipf, sizes) for _ in range(WARM_UP + sizes.steps + DEPTH)]
        self.timed_steps, self.rows_per_step = sizes.steps, max(len(step.rows) for step in self._steps)
        self._touched = torch.from_numpy(np.unique(np.concatenate([step.rows for step in self._steps])))
        self._first, self._expected = self.state[self._touched], None

    def run(
        self, table: TrainableTable, filled: int = 0, on_clock: Callable[[bool], None] = lambda _: None
    ) -> float:
        """Seconds for a step, once the `filled` hottest rows are in. All runs must end alike."""
        size = self.rows_per_step
        filling = [Step(np.sort(self.by_count[at : min(at + size, filled)])) for at in range(0, filled, size)]
        steps = table.steps(filling + self._steps)
        self._train(islice(steps, len(filling) + WARM_UP))
        on_clock(True)
        start = time.perf_counter()
        self._train(islice(steps, self.timed_steps))
        seconds = time.perf_counter() - start
        on_clock(False)
        self._train(steps)

        weights, self.state[self._touched] = self.state[self._touched], self._first
        self._expected = weights if self._expected is None else self._expected
        # A GPU sums gradients in no fixed order.
        require_agreement(
            type(table).__name__, weights, self._expected, 1e-4 if self.device.type == "cuda" else 0
        )
        return seconds / self.timed_steps

    def _draw_step(self, zipf: DriftingZipf, sizes: Sizes) -> Step:
        events, lengths = zipf.history(sizes.histories * EVENTS), np.full(sizes.histories, EVENTS)
        rows, inverse = np.unique(
            np.concatenate([events.items, zipf.draw(sizes.negatives)]), return_inverse=True
        )
        seen, negatives = np.split(inverse, [len(events.items)])
        targets = torch.from_numpy(np.concatenate([np.roll(seen, -1), negatives])).to(self.device)
        return Step(rows, pack_histories(events._replace(items=seen), lengths, self.device), targets)

    def _train(self, steps: Iterator[tuple[Step, WorkingRows]]) -> None:
        for step, working in steps:
            if step.histories is None or step.targets is None:
                continue
            vectors = working.vectors()
            users = self._network.encode(vectors, step.histories, every_event=True).users
            positives, negatives = vectors.index_select(0, step.targets).tensor_split([len(users)])
            logits = torch.cat([(users * positives).sum(1, keepdim=True), users @ negatives.T], 1)
            loss = -functional.log_softmax(logits, 1)[:, 0].mean()
            gradients = torch.autograd.grad(loss, [vectors, *self._network.parameters()], allow_unused=True)
            working.descend(gradients[0], 0.05)
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()


def over_a_slow_link(workload: Workload) -> Iterator[Row]:
    """The link is set so that fetches and write-backs together take as long as uncached compute."""
    for share in SHARES:
        capacity = round(share * len(workload.state))
        _, rows = _run_over_link(workload, capacity, 0.0)
        runs = []
        for _ in range(REPEATS):
            compute = workload.run(TrainableTable(workload.state))
            runs.append((compute, _run_over_link(workload, capacity, compute / rows)[0]))
        compute, ours = map(median, zip(*runs, strict=True))
        yield {
            "case": f"training, simulated link as slow as compute, {share:.0%} cache",
            "copy_time_hidden": median(1 - (cached - plain) / plain for plain, cached in runs),
            "ours_ms": 1e3 * ours,
            "compute_ms": 1e3 * compute,
            "rows_copied_per_step": rows,
        }


def against_peers(workload: Workload) -> Iterator[Row]:
    state, device = workload.state, workload.device
    for share in SHARES:
        capacity = round(share * len(state))
        hot = {"host-resident table": workload.by_count[:0], "static cache": workload.by_count[:capacity]}
        peers = {name: StaticTable(state, rows, workload.rows_per_step, device) for name, rows in hot.items()}
        runs = [
            [
                workload.run(PipelinedTable(state, device, capacity), capacity),
                *map(workload.run, peers.values()),
            ]
            for _ in range(REPEATS)
        ]
        ours, *others = map(median, zip(*runs, strict=True))
        for peer, theirs, published in zip(peers, others, (5.1, 2.8), strict=True):
            yield {
                "case": f"training steps, {share:.0%} cache",
                "peer": peer,
                "speedup": theirs / ours,
                "ours_ms": 1e3 * ours,
                "peer_ms": 1e3 * theirs,
                "scratchpipe_paper_speedup": published,
            }


def _run_over_link(workload: Workload, capacity: int, seconds_per_row: float) -> tuple[float, float]:
    """Seconds for a step, and the rows that it copies."""
    link, copied = SlowLink(), []
    table = PipelinedTable(workload.state, workload.device, capacity, link.engine)

    def on_clock(running: bool) -> None:
        link.seconds_per_row = seconds_per_row * running
        copied.append(table.stats().copied_bytes / workload.state[0].nbytes)

    return workload.run(table, capacity, on_clock), (copied[1] - copied[0]) / workload.timed_steps
