# pyright: reportGeneralTypeIssues=false, reportArgumentType=false
"""The last kernel: each candidate's dot product, and its actions' chances."""

import triton
import triton.language as tl
from torch import Tensor

from ....kernels.launch import block_size, kernel, launch, product, tile_count
from .linear import tiling
from .packet import Section
from .tiles import across, field, matrix, read, section_of, write
from .weights import Weights

_CANDIDATES = tl.constexpr(int(Section.CANDIDATES))


def read_out(packet: Tensor, room: int, out: Tensor, items: Tensor, users: Tensor, weights: Weights) -> None:
    """out: [C, 2 + actions], as from `Forward.score`. items: [C, W]. users: [B, W]."""
    head, of_head = weights.action_head, [None] * 2
    if head:
        of_head = matrix(head.weight), head.bias
    blocks = tiling(weights.layers[0].project.weight.dtype) | {
        "BLOCK_ACTIONS": block_size(out.shape[1] - 2),
        "num_warps": 8,
    }
    del blocks["BLOCK_N"]
    arguments = packet, *map(matrix, (out, items, users)), *of_head
    launch(_read_out, tile_count(room, blocks["BLOCK_M"]), out.device, *arguments, **blocks)


@kernel()
def _read_out(
    packet: tl.tensor,
    out: tl.tuple,
    items: tl.tuple,
    users: tl.tuple,
    head: tl.tuple,
    head_bias: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_ACTIONS: tl.constexpr,
) -> None:
    candidates, first_line = section_of(packet, _CANDIDATES), tl.program_id(0) * BLOCK_M
    if first_line >= candidates[1]:
        return
    lines = (first_line + tl.arange(0, BLOCK_M)).to(tl.int64)
    live, owners = lines < candidates[1], field(candidates, 1, lines)
    width: tl.constexpr = items[2]
    dots = tl.zeros([BLOCK_M], tl.float32)
    actions, logits = tl.arange(0, BLOCK_ACTIONS), tl.zeros([BLOCK_M, BLOCK_ACTIONS], tl.float32)
    for first in range(0, width, BLOCK_K):
        steps = first + tl.arange(0, BLOCK_K)
        user, item = read(users, owners, live, steps), read(items, lines, live, steps)
        dots += tl.sum(user * item, 1)
        if head is not None:
            logits = product(user, read(head, steps, steps < width, actions), logits)
            logits = product(item, read(head, steps + width, steps < width, actions), logits)
            logits = product(user * item, read(head, steps + 2 * width, steps < width, actions), logits)
    if head is not None:
        chances = _softmax(logits + across(head_bias, out[2] - 2, actions), actions < out[2] - 2)
        write(out, lines, live, 2 + actions, chances)
    tl.store(out[0] + lines * out[1], dots, live)
    tl.store(out[0] + lines * out[1] + 1, tl.zeros_like(dots), live)  # the candidate-aware term


@triton.jit
def _softmax(logits: tl.tensor, real: tl.tensor) -> tl.tensor:
    logits = tl.where(real[None, :], logits, float("-inf"))
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    return weights / tl.sum(weights, 1)[:, None]
