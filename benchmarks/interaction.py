"""The interaction operators against padded PyTorch, FBGEMM and a loop over rows: forward, width 64.

Peers get their inputs ready-made: padded with zeros or -inf, so that each is a single call with no mask.
"""

import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from statistics import geometric_mean
from typing import NamedTuple

import torch
from torch import Tensor

from jagrank import kernels
from jagrank.kernels import Jagged

from . import Row
from .ceilings import measure_ceilings
from .timing import Call, Peer, compare
from .workloads import Workload, workloads

WIDTH = 64


class Case(NamedTuple):
    operator: str
    arguments: tuple[Jagged | Tensor, ...]
    flops: int
    peers: dict[str, Call | Peer]

    def ours(self) -> Tensor:
        return _values(getattr(kernels, self.operator)(*self.arguments))


def run(device: torch.device, quick: bool = False) -> Iterator[Row]:
    ceilings = measure_ceilings(device, quick)
    yield ceilings.row()
    rivals = ["padded", "fbgemm"] if device.type == "cpu" and _has_fbgemm() else ["padded"]
    for work in workloads(device, quick):
        margins = []
        for case in *_products_and_softmaxes(work), *_reductions(work):
            peers = {name: peer for name, peer in case.peers.items() if name != "fbgemm" or name in rivals}
            rows = compare(f"{work.name}, {case.operator}", case.ours, peers, device, quick, work.tolerance)
            moved = case.ours().nbytes + sum(_values(x).nbytes for x in case.arguments)
            yield from (row | ceilings.share(case.flops, moved, row["ours_ms"]) for row in rows)
            if "fbgemm" in case.peers:
                margins.append(min(row["speedup"] for row in rows if row["peer"] in rivals))
        yield {
            "case": f"{work.name}, geometric mean of the six",
            "peer": "the better of padded and fbgemm" if "fbgemm" in rivals else "padded",
            "speedup": geometric_mean(margins),
        }


def _products_and_softmaxes(work: Workload) -> Iterator[Case]:
    x, dense = work.rows(WIDTH), work.randn(len(work.lengths), WIDTH, WIDTH)
    y, blocks = x.with_values(work.randn(*x.values.shape)), _random_blocks(work)
    x_padded, y_padded, x_masked = x.to_padded(), y.to_padded(), x.to_padded(fill=-torch.inf)
    live = torch.arange(longest := x.layout.max_length, device=work.device) < x.lengths[:, None]
    pairs = live[:, :, None] & live[:, None]
    blocks_padded = blocks.values.new_zeros(pairs.shape).masked_scatter_(pairs, blocks.values)
    blocks_masked = blocks_padded.masked_fill(~pairs, -torch.inf)
    xs, ys, matrices = x.unbind(), y.unbind(), dense.unbind()
    squares = [block.view(n, n) for block, n in zip(blocks.unbind(), work.lengths, strict=True)]
    fbgemm, rows, block_rows = torch.ops.fbgemm, (x.lengths, x.offsets), (blocks.lengths, blocks.offsets)
    row_flops, block_flops = 2 * len(x.values) * WIDTH**2, 2 * len(blocks.values) * WIDTH

    def flattened(parts: list[Tensor]) -> Tensor:
        return torch.cat([part.flatten() for part in parts])

    yield Case("jagged_dense_bmm", (x, dense), row_flops, {
        "padded": Peer(lambda: x_padded @ dense, lambda out: out[live]),
        "fbgemm": lambda: fbgemm.jagged_dense_bmm(x.values, x.offsets, dense, longest)[0],
        "row by row": Peer(lambda: list(map(torch.mm, xs, matrices)), torch.cat),
    })  # fmt: skip
    yield Case("jagged_jagged_bmm", (x, y), row_flops, {
        "padded": lambda: x_padded.mT @ y_padded,
        "fbgemm": lambda: fbgemm.jagged_jagged_bmm(x.values, y.values, x.offsets, longest),
        "row by row": Peer(lambda: [a.T @ b for a, b in zip(xs, ys, strict=True)], torch.stack),
    })  # fmt: skip
    yield Case("jagged_softmax", (x,), 0, {
        "padded": Peer(lambda: x_masked.softmax(1), lambda out: out[live]),
        "fbgemm": lambda: fbgemm.jagged_softmax(x.values, x.offsets, longest)[0],
        "row by row": Peer(lambda: [row.softmax(0) for row in xs], torch.cat),
    })  # fmt: skip
    yield Case("jagged_jagged_bmm_jagged_out", (x, y), block_flops, {
        "padded": Peer(lambda: x_padded @ y_padded.mT, lambda out: out[pairs]),
        "fbgemm": lambda: fbgemm.sll_jagged_jagged_bmm_jagged_out(
            x.values, y.values, *rows, *rows, *block_rows, longest, False
        ),
        "row by row": Peer(lambda: [a @ b.T for a, b in zip(xs, ys, strict=True)], flattened),
    })  # fmt: skip
    yield Case("jagged2_softmax", (blocks,), 0, {
        "padded": Peer(lambda: blocks_masked.softmax(2), lambda out: out[pairs]),
        "fbgemm": lambda: fbgemm.sll_jagged2_softmax(
            blocks.values, x.offsets, blocks.offsets, longest, False
        ),
        "row by row": Peer(lambda: [square.softmax(1) for square in squares], flattened),
    })  # fmt: skip
    yield Case("array_jagged_bmm_jagged_out", (blocks, y), block_flops, {
        "padded": Peer(lambda: blocks_padded @ y_padded, lambda out: out[live]),
        "fbgemm": lambda: fbgemm.sll_array_jagged_bmm_jagged_out(
            blocks.values, y.values, *block_rows, *rows, *rows, longest, False
        ),
        "row by row": Peer(lambda: list(map(torch.mm, squares, ys)), torch.cat),
    })  # fmt: skip


def _reductions(work: Workload) -> Iterator[Case]:
    x = work.rows(WIDTH)
    padded, masked, counts = x.to_padded(), x.to_padded(fill=-torch.inf), x.lengths[:, None]
    on_padded = {
        "sum": lambda: padded.sum(1),
        "mean": lambda: padded.sum(1) / counts,
        "max": lambda: masked.amax(1),
    }
    for reduction, call in on_padded.items():
        peers: dict[str, Call | Peer] = {"padded": call}
        if work.dtype == torch.float32:  # it may sum in bfloat16 itself, far outside the tolerance
            peers["segment_reduce"] = partial(
                torch.segment_reduce, x.values, reduction, offsets=x.offsets, unsafe=True
            )
        yield Case(f"segment_{reduction}", (x,), 0, peers)


def _random_blocks(work: Workload) -> Jagged:
    return work._replace(lengths=[n * n for n in work.lengths]).rows()


def _values(x: Jagged | Tensor) -> Tensor:
    return x if isinstance(x, Tensor) else x.values


@cache
def _has_fbgemm() -> bool:
    try:
        import_module("fbgemm_gpu.sll")
    except (ImportError, OSError) as error:
        print(f"Skipping FBGEMM ({error}): pip install --no-deps fbgemm-gpu-cpu==1.8.0", file=sys.stderr)
        return False
    return True
