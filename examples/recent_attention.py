"""An architecture of one's own: a single layer of attention over the newest events.

jagrank train events.csv --out model --plugin examples.recent_attention --arch recent
jagrank serve model --plugin examples.recent_attention
"""

from torch import Tensor, nn

from jagrank.kernels import jagged_attention
from jagrank.models import Encoding, EventEmbedding, Histories, Network, Settings, register_architecture

WINDOW = 8


@register_architecture("recent")
class RecentAttention(Network):
    def __init__(self, settings: Settings, dropout: float = 0.0) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.embed = EventEmbedding(settings, dropout)
        self.event_norm, self.user_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def encode(self, rows: Tensor, histories: Histories, *, every_event: bool = False) -> Encoding:
        events = self.embed(rows, histories)  # jagged: [L, W] for all L events, with no padding
        packed = self.query_key_value(self.event_norm(events.values)).unflatten(1, (3, self.heads, -1))
        q, k, v = map(events.with_values, packed.unbind(1))
        attended = jagged_attention(q, k, v, causal=True, window=WINDOW).values.flatten(1)
        users = self.user_norm(events.values + self.project(attended))
        return Encoding(users if every_event else users[events.offsets[1:] - 1], memory=events)
