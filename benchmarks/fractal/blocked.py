"""The paper's three workloads on blocks of matrices."""

import random
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from jagrank.kernels import Jagged
from jagrank.kernels import fractal as fr
from jagrank.kernels.fractal.elements import List

from ..timing import Peer
from .workload import Size, Workload

WIDTH, LENGTH = 64, 1024
SCALE = WIDTH**-0.5


def back_to_back_gemm(size: Size) -> Workload:
    """(A @ B) @ C, for A in blocks of [256, 64], B [64, 256] and C [256, 64]."""
    a = torch.randn(size.batch, 256 // size.shorten, WIDTH)
    b, c = torch.randn(WIDTH, 256), torch.randn(256, WIDTH)

    def program(blocks: List) -> List:
        return fr.map(lambda block: block @ b @ c, blocks)

    # multi_dot finds the cheapest order, as the reuse pass does.
    return Workload(
        program, (a,), lambda: a @ b @ c, lambda: torch.linalg.multi_dot([a.flatten(0, 1), b, c]).view_as(a)
    )


def flash_attention(size: Size) -> Workload:
    """Heads of 1,024 tokens. The program is the algorithm itself: an online softmax over blocks of 128."""
    block = 128 // size.shorten
    q, k, v = torch.randn(3, size.batch, LENGTH // size.shorten, WIDTH)
    start = torch.full((block, 1), -torch.inf), torch.zeros(block, 1), torch.zeros(block, WIDTH)

    def attend(queries: Tensor, keys: List, values: List) -> Tensor:
        def step(state: tuple[Tensor, ...], blocks: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            old_peak, total, out = state
            scores = (queries * SCALE) @ blocks[0].T
            peak = torch.maximum(old_peak, scores.amax(1, keepdim=True))
            weights, decay = (scores - peak).exp(), (old_peak - peak).exp()
            return peak, total * decay + weights.sum(1, keepdim=True), out * decay + weights @ blocks[1]

        _, total, out = fr.reduce(step, fr.zip(keys, values), start)
        return out / total

    def program(q: List, k: List, v: List) -> List:
        return fr.map(lambda q, k, v: fr.map(lambda queries: attend(queries, k, v), q), q, k, v)

    def in_blocks(x: Tensor) -> Tensor:
        return x.view(-1, block, WIDTH)

    arguments = tuple(
        Jagged.from_lengths(in_blocks(x), [x.shape[1] // block] * size.batch) for x in (q, k, v)
    )
    pytorch = Peer(lambda: _plain_attention(q, k, v), in_blocks)
    return Workload(
        program, arguments, pytorch, Peer(lambda: _fused_attention(q, k, v).contiguous(), in_blocks)
    )


def bigbird(size: Size) -> Workload:
    """1,024 tokens in 32 blocks. The first and the last see all blocks, and the others see eight."""
    blocks, block = 32, 32 // size.shorten
    q, k, v = torch.randn(3, size.batch, blocks, block, WIDTH)
    inner = torch.tensor([_blocks_seen_by(index, blocks) for index in range(1, blocks - 1)])
    pattern = Jagged.from_rows([torch.arange(blocks), *inner, torch.arange(blocks)])

    def attend(queries: Tensor, keys: List, values: List) -> List:
        def one(query: Tensor) -> Tensor:
            weights = fr.softmax(fr.map(lambda key: query @ key * SCALE, keys))
            return fr.reduce("sum", fr.map(torch.mul, weights, values))

        return fr.map(one, queries)

    def program(q: List, k: List, v: List, pattern: List) -> List:
        def head(q: List, k: List, v: List) -> List:
            return fr.map(
                lambda queries, seen: attend(queries, *(fr.flatten(fr.gather(x, seen)) for x in (k, v))),
                q,
                pattern,
            )

        return fr.map(head, q, k, v)

    def peer(attention: Callable[..., Tensor]) -> Peer:
        def call() -> Tensor:
            ends = attention(q[:, [0, -1]].flatten(1, 2), k.flatten(1, 2), v.flatten(1, 2)).unflatten(
                1, (2, block)
            )
            seen = (
                x.index_select(1, inner.flatten()).view(size.batch, len(inner), -1, WIDTH) for x in (k, v)
            )
            return torch.cat([ends[:, :1], attention(q[:, 1:-1], *seen), ends[:, 1:]], 1)

        return Peer(call, lambda out: out.view(-1, WIDTH))

    return Workload(program, (q, k, v, pattern), peer(_plain_attention), peer(_fused_attention))


def _blocks_seen_by(index: int, blocks: int) -> list[int]:
    """The two global blocks, a window of three, and random ones."""
    fixed = {0, blocks - 1, index - 1, index, index + 1}
    return sorted([*fixed, *random.Random(index).sample(sorted(set(range(blocks)) - fixed), 8 - len(fixed))])


def _plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return ((q * SCALE) @ k.mT).softmax(-1) @ v


def _fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """PyTorch's flash kernel, which needs four axes."""
    if q.ndim == 3:
        return scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]
    return scaled_dot_product_attention(q, k, v)
