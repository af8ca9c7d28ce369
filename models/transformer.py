"""A causal transformer over the history, and one attention step from each candidate into it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels import Jagged, jagged_attention
from .history import GAP_BUCKETS, Histories
from .network import Encoding, Network, Prefixes, Settings


class Transformer(Network):
    turns: Tensor

    def __init__(self, settings: Settings, dropout: float = 0.0) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.actions = _zero_embedding(len(settings.actions) + 1, width)
        self.gaps = _zero_embedding(GAP_BUCKETS, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(_Block(width, self.heads, dropout) for _ in range(settings.layers))
        self.user_norm = nn.LayerNorm(width)
        self.register_buffer("turns", _rotary_turns(settings.max_history, width // self.heads), persistent=False)

        self.candidate_query = nn.Linear(width, width)
        self.waits = _zero_embedding(GAP_BUCKETS, width)
        self.context = nn.Linear(width, width)
        self.mix = nn.Linear(width, width, bias=False)
        self.term = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.term.weight)

    def encode(self, rows: Tensor, histories: Histories, *, every_event: bool = False) -> Encoding:
        items = histories.items
        x = rows.index_select(0, items.values) + self.actions(histories.actions) + self.gaps(histories.gaps)
        x, turns = items.with_values(self.dropout(x)), self.turns.index_select(0, histories.positions)
        *early, final = self.blocks
        for block in early:
            x, _ = block(x, turns, every_event=True)
        # Candidates read the final block's keys and values, so serving needs its output for one event only.
        x, memory = final(x, turns, every_event)
        return Encoding(self.user_norm(x.values), memory)

    def interact(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        seen = prefixes.lengths.index_select(0, prefixes.owners)
        q = self.candidate_query(candidates.values).unflatten(1, (self.heads, -1))
        q = candidates.with_values(_rotate(q, self.turns.index_select(0, seen - 1)))
        k, v = map(memory.with_values, memory.values.unbind(1))
        recalled = jagged_attention(q, k, v, key_limit=seen).values.flatten(1)
        context = (self.context(prefixes.users) + self.waits(prefixes.waits)).index_select(0, prefixes.owners)
        return self.term(functional.silu(self.mix(recalled * candidates.values) + context)).squeeze(1)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.project = nn.Linear(width, width)
        self.expand, self.shrink = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Jagged, turns: Tensor, every_event: bool) -> tuple[Jagged, Jagged]:
        """The output for every event or for each row's last, and the keys and values [L, 2, H, D]."""
        normed = self.attention_norm(x.values)
        k, v = self.key_value(normed).unflatten(1, (2, self.heads, -1)).unbind(1)
        memory = x.with_values(torch.stack([_rotate(k, turns), v], 1))
        if not every_event:
            last = x.offsets[1:] - 1
            x, normed, turns = Jagged(x.values[last], range(len(x) + 1)), normed[last], turns[last]
        q = x.with_values(_rotate(self.query(normed).unflatten(1, (self.heads, -1)), turns))
        attended = jagged_attention(q, *map(memory.with_values, memory.values.unbind(1)), causal=True)
        y = x.values + self.dropout(self.project(attended.values.flatten(1)))
        y = y + self.dropout(self.shrink(functional.relu(self.expand(self.feed_norm(y)))))
        return x.with_values(y), memory


def _zero_embedding(count: int, width: int) -> nn.Embedding:
    """Entry 0 means "not given", and stays zero."""
    return nn.Embedding.from_pretrained(torch.zeros(count, width), freeze=False, padding_idx=0)


def _rotary_turns(positions: int, head_size: int) -> Tensor:
    """[positions, 1, D / 2] unit complex numbers. Turning q and k makes attention depend on distance alone."""
    speeds = 1000.0 ** -torch.linspace(0, 1, head_size // 2, dtype=torch.float64)
    return torch.exp(1j * torch.arange(positions)[:, None, None] * speeds).to(torch.complex64)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x.unflatten(2, (-1, 2))) * turns).flatten(2)
