"""What every architecture provides. A network holds no item table, and knows nothing of serving."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...kernels import Jagged
from ...kernels.attention_spec import MAX_HEAD_SIZE
from ..errors import InputError
from .history import GAP_BUCKETS, Histories
from .settings import Settings


class Encoding(NamedTuple):
    users: Tensor  # [B, W], or [L, W] for the user as of every event
    memory: Jagged  # [L, ...], what candidates attend to


class Prefixes(NamedTuple):
    """What each of C candidates is scored against."""

    users: Tensor  # [P, W], for P distinct prefixes
    request_gaps: Tensor  # [P], bucket of the time from a prefix's last event to the request
    lengths: Tensor  # [P]
    owners: Tensor  # [C], each candidate's prefix


class ActionHead(nn.Module):
    """Logits for what the user does with an item, given that they engage with it."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.user = nn.Linear(width, actions)
        self.item, self.pair = (nn.Linear(width, actions, bias=False) for _ in range(2))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """[C, actions] from two [C, W]."""
        return self.user(users) + self.item(items) + self.pair(users * items)


class Network(nn.Module):
    """The base of every architecture. In shapes, W is the width, and B histories have L events in all."""

    action_head: ActionHead | None  # the same for every architecture; `build_network` adds it

    def __init__(self, settings: Settings | None = None, dropout: float = 0.0) -> None:
        """A subclass is built from these two arguments alone."""
        super().__init__()

    def encode(self, rows: Tensor, histories: Histories, *, every_event: bool = False) -> Encoding:
        """rows: [U, W], the batch's unique item vectors. No history may be empty."""
        raise NotImplementedError

    def interact(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        """The candidate-aware term [C] for item vectors [C, W]. It should start at zero."""
        return candidates.values.new_zeros(len(candidates.values))

    def score(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        """[C, 2]: the two parts of each candidate's logit, the dot product and the candidate-aware term."""
        users = prefixes.users.index_select(0, prefixes.owners)
        return torch.stack(
            [(users * candidates.values).sum(1), self.interact(memory, candidates, prefixes)], 1
        )


class EventEmbedding(nn.Module):
    """An event is its item, its action, and the time since the event before."""

    def __init__(self, settings: Settings, dropout: float) -> None:
        super().__init__()
        self.actions = optional_embedding(len(settings.actions) + 1, settings.width)
        self.gaps, self.dropout = optional_embedding(GAP_BUCKETS, settings.width), Dropout(dropout)

    def forward(self, rows: Tensor, histories: Histories) -> Jagged:
        items = rows.index_select(0, histories.items.values)
        events = items + self.actions(histories.actions) + self.gaps(histories.gaps)
        return histories.items.with_values(self.dropout(events))


class Dropout(nn.Dropout):
    """On a CPU, a random draw for each element takes a fifth of a step. Here one draw serves eight."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu and input.numel() % 8 == 0):
            return super().forward(input)
        draws = torch.empty(input.numel() // 8, dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
        dropped = min(round(256 * self.p), 255)
        return input * (draws.view_as(input) >= dropped).to(input.dtype).mul_(256 / (256 - dropped))


def head_size(settings: Settings) -> int:
    size, left = divmod(settings.width, settings.heads)
    if left:
        raise InputError(f"--width {settings.width} must be a multiple of --heads {settings.heads}")
    if size > MAX_HEAD_SIZE:
        raise InputError(
            f"--width over --heads is {size}, and attention takes at most {MAX_HEAD_SIZE}; add heads"
        )
    return size


def optional_embedding(count: int, width: int) -> nn.Embedding:
    """Entry 0 means "not given", and stays zero."""
    return nn.Embedding.from_pretrained(torch.zeros(count, width), freeze=False, padding_idx=0)


def through_layers(
    layers: nn.ModuleList, x: Jagged, beside: Tensor, every_event: bool
) -> tuple[Jagged, Jagged]:
    """The last layer's output, and its keys and values. `beside` [L] goes to every layer."""
    *early, final = layers
    for layer in early:
        x, _ = layer(x, beside, every_event=True)
    # Candidates read the final layer's keys and values, so serving needs its output for one event only.
    return final(x, beside, every_event)


def last_events(x: Jagged, first: Tensor, second: Tensor) -> tuple[Jagged, Tensor, Tensor]:
    """Each row's last entry, of `x` and of two tensors that run alongside it."""
    last = x.offsets[1:] - 1
    return Jagged(x.values[last], np.arange(len(x) + 1)), first[last], second[last]
