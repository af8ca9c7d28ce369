"""Fractal programs beside PyTorch: three ranking workloads, and the FractalTensor paper's six."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import torch
from torch import Tensor

from jagrank.kernels import fractal
from jagrank.kernels.fractal.plan import Passes
from jagrank.kernels.fractal.tensor import unnest

from .. import Row
from ..timing import compare
from . import blocked, ranking, recurrent
from .workload import Size, Workload

WORKLOADS: dict[str, Callable[[Size], Workload | None]] = {
    "ranking/target-attention": ranking.target_attention,
    "ranking/dien": ranking.dien,
    "ranking/visits": ranking.visits,
    "paper/stacked-lstm": recurrent.stacked_lstm,
    "paper/dilated-rnn": recurrent.dilated_rnn,
    "paper/grid-rnn": recurrent.grid_rnn,
    "paper/back-to-back-gemm": blocked.back_to_back_gemm,
    "paper/flash-attention": blocked.flash_attention,
    "paper/bigbird": blocked.bigbird,
    "other/dot-product-attention": ranking.dot_product_attention,
}
FULL, TOY = Size(batch=32, shorten=1), Size(batch=2, shorten=8)
# Without a pass, some programs take a step, or copy a vector, for every pair. The full batch would not do.
WITHOUT_A_PASS = Size(batch=2, shorten=1)


@torch.inference_mode()
def run(device: torch.device, quick: bool) -> Iterator[Row]:
    speedups: dict[tuple[str, str], list[float]] = {}
    for case, workload in _workloads(TOY if quick else FULL, device):
        peers = {"pytorch": workload.pytorch, "hand-tuned": workload.hand_tuned}
        for row in compare(case, compiled(workload), peers, device, quick):
            speedups.setdefault((case.split("/")[0], row["peer"]), []).append(row["speedup"])
            yield row
    for (group, peer), found in speedups.items():
        if len(found) > 1:
            yield {"case": f"summary/{group}", "against": peer, "geometric_mean": geometric_mean(found)}

    size = TOY if quick else WITHOUT_A_PASS
    for case, workload in _workloads(size, device):
        peers = {f"without {name}": compiled(workload, **{name: False}) for name in Passes._fields}
        for row in compare(f"passes/{case}", compiled(workload), peers, device, quick):
            yield row | {"batch": size.batch}


def compiled(workload: Workload, **passes: bool) -> Callable[[], Tensor]:
    """A call that gives the flat leaves of the program's result."""
    call = partial(fractal.compile(workload.program, **passes), *workload.arguments)
    return lambda: unnest(call())[0]


def _workloads(size: Size, device: torch.device) -> Iterator[tuple[str, Workload]]:
    for case, build in WORKLOADS.items():
        with device:
            workload = build(size)
        if workload is not None:
            yield case, workload
