# pyright: reportGeneralTypeIssues=false, reportArgumentType=false
"""Flash attention over listed spans. Unlike `jagged_attention`'s, its grid needs no longest history."""

import torch
import triton.language as tl
from torch import Tensor

from ....kernels.launch import block_size, kernel, launch, product
from .packet import Section
from .tiles import field, read, section_of, write

# (is float32, largest head size) -> queries, keys, warps
_TILINGS = {
    (False, 64): (64, 64, 4),
    (False, 128): (64, 32, 8),
    (False, 256): (16, 16, 8),
    (True, 64): (32, 16, 8),
    (True, 128): (16, 16, 8),
    (True, 256): (16, 16, 16),
}


def tiling(dtype: torch.dtype, head_size: int) -> dict[str, int]:
    """BLOCK_Q is the most queries in a span."""
    queries, keys, warps = _TILINGS[dtype == torch.float32, max(64, block_size(head_size))]
    options = {"num_warps": warps, "num_stages": 2, "maxnreg": min(255, 2048 // warps)}
    return {"BLOCK_Q": queries, "BLOCK_K": keys, "BLOCK_D": block_size(head_size)} | options


def attend(
    packet: Tensor, section: Section, room: int, out: Tensor, projected: Tensor, head_size: int
) -> None:
    """out: [lines, W]. projected: [lines, 3 W], with the scaled queries, the keys and the values."""
    width = out.shape[1]
    arguments = packet, int(section), out, projected, width, head_size
    launch(_attend, room * (width // head_size), out.device, *arguments, **tiling(out.dtype, head_size))


@kernel("section")
def _attend(
    packet: tl.tensor,
    section: tl.tensor,
    out: tl.tensor,
    projected: tl.tensor,
    W: tl.constexpr,
    D: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    spans = section_of(packet, section)
    span, head = tl.program_id(0) // (W // D), tl.program_id(0) % (W // D) * D
    if span >= spans[1]:
        return
    query, features = tl.arange(0, BLOCK_Q), tl.arange(0, BLOCK_D)
    lines, live = field(spans, 0, span) + query, query < field(spans, 1, span)
    k_start, keys = field(spans, 2, span), field(spans, 3, span).to(tl.int32)
    seen = tl.minimum(field(spans, 4, span).to(tl.int32) + query, keys)
    q_tile = read((projected + head, 3 * W, D), lines, live, features)
    peak = tl.full([BLOCK_Q], float("-inf"), tl.float32)  # every query sees the first key
    total = tl.zeros([BLOCK_Q], tl.float32)
    result = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)
    for first in range(0, keys, BLOCK_K):
        key = first + tl.arange(0, BLOCK_K)
        k_tile = read((projected + W + head, 3 * W, D), k_start + key, key < keys, features)
        scores = tl.where(key[None, :] < seen[:, None], product(q_tile, tl.trans(k_tile)), float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        v_tile = read((projected + 2 * W + head, 3 * W, D), k_start + key, key < keys, features)
        result = product(weights, v_tile, result * decay[:, None])
    write((out + head, W, D), lines, live, features, result / total[:, None])
