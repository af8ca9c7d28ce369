"""The same ranker in plain PyTorch, or compiled.

Peers are given all of jagrank but its network kernels: the compiled JSON reader and writer, the packing and
the counted evidence. Like ours, they compute the last layer for the last event only.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import relu
from torch.nn.functional import scaled_dot_product_attention as flash

from jagrank.models import Ranker
from jagrank.models.scoring.batch import JaggedBatch
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.resolve import Job
from jagrank.service.wire.fast_reader import read_request_quickly

from .compiled import Compiled

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # over [..., H, D]


class Recipe(NamedTuple):
    layout: str  # "padded"; "flat", with flat linear layers and attention row by row; or a compiler
    batch: int
    by_length: bool = False

    def __str__(self) -> str:
        return f"{self.layout}, {'sorted ' * self.by_length}batches of {self.batch}"


class _Plain(Forward):
    """The transformer over tensors [..., W], with the layout left to a subclass."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.net, self.heads, self.turns = network, network.attend.heads, network.attend.rotary.turns

    def layers(self, rows: Tensor, columns: Tensor, causal: Attend, last: Any, whole: Attend) -> Tensor:
        """The users [B, 1, W]."""
        items, actions, gaps, positions, _ = columns
        net, turns = self.net, self.turns[positions]
        x = torch.embedding(rows, items) + net.embed.actions(actions) + net.embed.gaps(gaps)
        for block in net.blocks:
            normed, attend = block.attention_norm(x), causal
            k, v = block.key_value(normed).unflatten(-1, (2, self.heads, -1)).unbind(-3)
            k = _rotate(k, turns)
            if block is net.blocks[-1]:
                x, normed, turns, attend = x[last], normed[last], turns[last], whole
            q = _rotate(block.query(normed).unflatten(-1, (self.heads, -1)), turns)
            x = x + block.project(attend(q, k, v).flatten(-2))
            x = x + block.shrink(relu(block.expand(block.feed_norm(x)), inplace=True))
        return net.user_norm(x)

    def score(self, encoded: Tensor, rows: Tensor, listed: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Every request has equally many candidates, so these need no padding."""
        users, head = encoded.view(len(encoded), 1, -1), self.net.action_head
        items = torch.embedding(rows, torch.from_numpy(listed).to(rows.device).view(len(users), -1))
        parts = [dots := items @ users.mT, torch.zeros_like(dots)]
        parts += [head(users, items).softmax(-1)] if head else []
        return torch.cat(parts, -1).flatten(0, 1).cpu().numpy()


class _Padded(_Plain):
    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, Any]:
        lengths = batch.lengths
        real = np.arange(lengths.max()) < lengths[:, None]
        columns = np.zeros((5, *real.shape), np.int64)
        columns[:, real] = batch.columns
        mask = None if real.all() else torch.from_numpy(real).to(rows.device)[:, None, None]

        def attend(**options: Any) -> Attend:
            return lambda *qkv: flash(*(x.transpose(1, 2) for x in qkv), **options).transpose(1, 2)

        last, whole = (np.arange(len(lengths))[:, None], lengths[:, None] - 1), attend(attn_mask=mask)
        users = self.layers(
            rows, torch.from_numpy(columns).to(rows.device), attend(is_causal=True), last, whole
        )
        return users, users


class _Flat(_Plain):
    def encode(self, rows: Tensor, batch: JaggedBatch) -> tuple[Tensor, Any]:
        lengths = batch.lengths.tolist()

        def each(x: Tensor) -> Sequence[Tensor]:
            return x.transpose(0, 1)[None].split(lengths, 2)

        def causal(*qkv: Tensor) -> Tensor:
            return torch.cat([flash(*row, is_causal=True) for row in zip(*map(each, qkv), strict=True)], 2)[
                0
            ].transpose(0, 1)

        def whole(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            by_row = zip(q.transpose(1, 2).split(1), each(k), each(v), strict=True)
            return torch.cat([flash(*row) for row in by_row]).transpose(1, 2)

        last = torch.from_numpy(batch.offsets[1:, None] - 1)
        users = self.layers(rows, torch.from_numpy(batch.columns).to(rows.device), causal, last, whole)
        return users, users


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)


def plain_ranker(folder: Path, layout: str, device: torch.device | str) -> Ranker:
    ranker = Ranker.load(folder, device=device)
    plain, scorer = {"padded": _Padded, "flat": _Flat}.get(layout), ranker.scorer
    scorer.forward = plain(scorer.network) if plain else Compiled(scorer, layout, folder)
    return ranker


def resolve_all(ranker: Ranker, bodies: Sequence[bytes]) -> list[Job]:
    return [ranker.resolve(read_request_quickly(body, json.loads)) for body in bodies]


def answer_in_batches(ranker: Ranker, jobs: Sequence[Job], recipe: Recipe) -> Iterator[bytes]:
    """Shortest first if the recipe sorts; putting the replies back in order would cost it memory."""
    jobs = sorted(jobs, key=lambda job: job.history.used) if recipe.by_length else jobs
    for start in range(0, len(jobs), recipe.batch):
        chosen = jobs[start : start + recipe.batch]
        yield from map(ranker.answer_as_json, chosen, ranker.scorer.score([job.query for job in chosen]))


def require_same_replies(who: str, theirs: Iterable[bytes], ours: Iterable[bytes]) -> None:
    def numbers(reply: bytes) -> list[list[float]]:
        items = sorted(json.loads(reply)["items"], key=lambda item: item["item"])
        return [[item["score"], *item.get("actions", {}).values()] for item in items]

    for pair in zip(theirs, ours, strict=True):
        if not (error := np.abs(np.subtract(*map(numbers, pair))).max()) <= 1e-4:
            raise ValueError(f"{who} differs from ours by {error:.3g}")
