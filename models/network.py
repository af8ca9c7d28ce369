"""What every architecture provides. A network holds no item table, and knows nothing of serving."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from ..kernels import Jagged
from .history import Histories


@dataclass(frozen=True)
class Settings:
    """Everything that a network's shape and its inputs depend on."""

    arch: str = "transformer"
    width: int = 64
    heads: int = 2
    layers: int = 2
    max_history: int = 512
    actions: tuple[str, ...] = ()  # numbered from 1
    exclude_seen: bool = False  # the default when ranking the whole catalogue


class Encoding(NamedTuple):
    users: Tensor  # [B, W], or [L, W] for the user as of every event
    memory: Jagged  # [L, ...], what candidates attend to


class Prefixes(NamedTuple):
    """What each of C candidates is scored against."""

    users: Tensor  # [P, W], for P distinct prefixes
    waits: Tensor  # [P], bucket of the time from a prefix's last event to the request
    lengths: Tensor  # [P]
    owners: Tensor  # [C], each candidate's prefix


class Network(nn.Module):
    def encode(self, rows: Tensor, histories: Histories, *, every_event: bool = False) -> Encoding:
        """rows: [U, W], the batch's unique item vectors. No history may be empty."""
        raise NotImplementedError

    def interact(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        """The candidate-aware term [C] for item vectors [C, W]. It is zero before training."""
        raise NotImplementedError

    def score(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        """Each candidate's logit [C] for being the next event."""
        users = prefixes.users.index_select(0, prefixes.owners)
        return (users * candidates.values).sum(1) + self.interact(memory, candidates, prefixes)
