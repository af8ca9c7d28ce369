"""After DIEN (Zhou et al., AAAI 2019): a GRU reads the history, and each candidate steers a second one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...kernels import Jagged, fractal
from ...kernels.fractal.elements import List
from .history import GAP_BUCKETS, Histories
from .network import Dropout, Encoding, EventEmbedding, Network, Prefixes, optional_embedding
from .settings import Settings

# The second GRU takes a step for each candidate and event, so it reads only so many of the newest events.
RECENT_EVENTS = 32


class Dien(Network):
    def __init__(self, settings: Settings, dropout: float = 0.0) -> None:
        super().__init__()
        width = settings.width
        self.embed, self.event_norm = EventEmbedding(settings, dropout), nn.LayerNorm(width)
        self.extractor, self.evolver = Gru(width), Gru(width)
        self.dropout, self.user_norm = Dropout(dropout), nn.LayerNorm(width)
        self.query, self.context = nn.Linear(width, width), nn.Linear(width, width)
        self.request_gaps = optional_embedding(GAP_BUCKETS, width)
        self.mix, self.term = nn.Linear(width, width, bias=False), nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.term.weight)
        self.extract, self.evolve = fractal.compile(self._extract), fractal.compile(self._evolve)

    def encode(self, rows: Tensor, histories: Histories, *, every_event: bool = False) -> Encoding:
        events = self.embed(rows, histories)
        interests = self.extract(events.with_values(self.event_norm(events.values)))
        users = interests.values if every_event else interests.values[interests.offsets[1:] - 1]
        return Encoding(self.user_norm(self.dropout(users)), interests)

    def interact(self, memory: Jagged, candidates: Jagged, prefixes: Prefixes) -> Tensor:
        seen = candidates.with_values(prefixes.lengths.index_select(0, prefixes.owners))
        evolved = self.evolve(memory, candidates, seen).values
        context = (self.context(prefixes.users) + self.request_gaps(prefixes.request_gaps)).index_select(
            0, prefixes.owners
        )
        return self.term(functional.silu(self.mix(evolved * candidates.values) + context)).squeeze(1)

    def _extract(self, histories: List) -> List:
        """The user's interest after each event."""
        return fractal.map(
            lambda events: fractal.scan(self.extractor, events, self.extractor.start), histories
        )

    def _evolve(self, interests: List, candidates: List, seen: List) -> List:
        """For each candidate, where the interests that bear on it have led, as of its first `seen` events."""

        def evolve(interests: List, candidate: Tensor, seen: Tensor) -> Tensor:
            recent = fractal.slice(interests, (seen - RECENT_EVENTS).clamp(min=0), seen)
            query = self.query(candidate)
            attention = fractal.softmax(fractal.map(lambda interest: interest @ query, recent))
            steps = fractal.zip(recent, attention)
            return fractal.fold(lambda state, step: self.evolver(state, *step), steps, self.evolver.start)

        def request(interests: List, candidates: List, seen: List) -> List:
            return fractal.map(lambda *pair: evolve(interests, *pair), candidates, seen)

        return fractal.map(request, interests, candidates, seen)


class Gru(nn.Module):
    """One step of a GRU. With `attention`, it is DIEN's AUGRU: that weight scales the update gate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(width))
        self.reset, self.update = nn.Linear(2 * width, width), nn.Linear(2 * width, width)
        self.read, self.recall = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def forward(self, state: Tensor, x: Tensor, attention: Tensor | None = None) -> Tensor:
        """state, x: [W]. attention: []."""
        both = torch.cat([x, state])
        reset, update = self.reset(both).sigmoid(), self.update(both).sigmoid()
        proposal = torch.tanh(self.read(x) + reset * self.recall(state))
        return state.lerp(proposal, update if attention is None else update * attention)
