"""The best rates that this machine reaches with a large matmul and a large copy."""

from typing import NamedTuple

import torch

from . import Row
from .timing import Call, measure
from .workloads import dtype_for


class Ceilings(NamedTuple):
    flops: float  # a second
    bytes: float  # read plus written, a second

    def row(self) -> Row:
        return {"case": "ceilings", "matmul_gflops": self.flops / 1e9, "memory_gb_per_s": self.bytes / 1e9}

    def share(self, flops: float, bytes_moved: float, milliseconds: float) -> Row:
        """The share reached of whichever ceiling binds. Work that fits in cache can pass the memory's."""
        least_seconds = {"matmul": flops / self.flops, "memory": bytes_moved / self.bytes}
        ceiling = max(least_seconds, key=least_seconds.__getitem__)
        return {"ceiling": ceiling, "share_of_ceiling": least_seconds[ceiling] * 1e3 / milliseconds}


def measure_ceilings(device: torch.device, quick: bool) -> Ceilings:
    side = 64 if quick else 8192 if device.type == "cuda" else 2048
    a, b = torch.randn(2, side, side, dtype=dtype_for(device), device=device)
    source, target = torch.ones(2, 16 * side * side, device=device)
    calls: dict[str, Call] = {"copy": lambda: target.copy_(source), "torch": lambda: a @ b}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        # torch's float32 matmul is MKL's, which is much slower than oneDNN's on some CPUs.
        packed = torch.ops.mkldnn._reorder_linear_weight(b, side)
        calls["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, packed, None, "none", [], "")
    timings = measure(calls, device, quick)
    copy = timings.pop("copy")
    return Ceilings(2 * side**3 / min(t.median for t in timings.values()), 2 * source.nbytes / copy.median)
