"""How much memory a call takes."""

from itertools import accumulate
from typing import Any

import torch

from .timing import Call


def peak_extra_bytes(call: Call, device: torch.device) -> int:
    """The most that `call` holds at once from torch's allocator, its result included. Stacks do not count."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    profile = torch.autograd.profiler.profile(profile_memory=True)
    with profile:
        call()
    trace: Any = profile.kineto_results
    changes = sorted((e.start_ns(), e.nbytes()) for e in trace.events() if e.name() == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))
