"""The candidate-aware term of the attention rankers: one step from each candidate into the history."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...kernels import Jagged, jagged_attention
from ..errors import InputError
from .history import GAP_BUCKETS
from .network import Prefixes, head_size, optional_embedding
from .settings import Settings


class Rotary(nn.Module):
    """Turning q and k by their positions makes attention depend on distance alone."""

    turns: Tensor  # [positions, 1, D / 2] unit complex numbers

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        if (size := head_size(settings)) % 2:
            raise InputError(
                f"--width over --heads is {size}, and must be even: positions rotate pairs of features"
            )
        speeds = 1000.0 ** -torch.linspace(0, 1, size // 2, dtype=torch.float64)
        turns = torch.exp(1j * torch.arange(settings.max_history)[:, None, None] * speeds)
        self.register_buffer("turns", turns.to(torch.complex64), persistent=False)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """x: [L, H, D]. positions: [L]."""
        pairs = torch.view_as_complex(x.unflatten(2, (-1, 2)))
        return torch.view_as_real(pairs * self.turns.index_select(0, positions)).flatten(2)


class CandidateAttention(nn.Module):
    def __init__(self, settings: Settings, rotary: Rotary | None) -> None:
        super().__init__()
        width, self.heads, self.rotary = settings.width, settings.heads, rotary
        self.query, self.context = nn.Linear(width, width), nn.Linear(width, width)
        self.request_gaps = optional_embedding(GAP_BUCKETS, width)
        self.mix, self.term = nn.Linear(width, width, bias=False), nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.term.weight)

    def forward(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        """[C] from keys and values [L, 2, H, D] and item vectors [C, W]."""
        seen = prefixes.lengths.index_select(0, prefixes.owners)
        q = self.query(candidates.values).unflatten(1, (self.heads, -1))
        q = candidates.with_values(self.rotary(q, seen - 1) if self.rotary else q)
        k, v = map(memory.with_values, memory.values.unbind(1))
        recalled = jagged_attention(q, k, v, key_limit=seen).values.flatten(1)
        context = (self.context(prefixes.users) + self.request_gaps(prefixes.request_gaps)).index_select(
            0, prefixes.owners
        )
        return self.term(functional.silu(self.mix(recalled * candidates.values) + context)).squeeze(1)
