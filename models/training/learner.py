"""Everything that gradient descent changes, and one epoch of it."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..embeddings.table import CHUNK_ROWS
from ..embeddings.trainable import TrainableTable
from ..networks.architectures import build_network
from ..networks.network import Settings
from .next_item.dataset import Dataset, Tags
from .next_item.loss import step_loss
from .next_item.steps import Epoch
from .options import Recipe, TrainOptions

_RAREST = 1_000


class Learner:
    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        recipe: Recipe,
        options: TrainOptions,
        table: TrainableTable,
        device: torch.device,
    ) -> None:
        self._data, self._recipe, self._options, self._table = data, recipe, options, table
        self.device = device
        torch.manual_seed(options.seed)
        self.network = build_network(settings, recipe.dropout)
        tags = torch.zeros(data.tags.values.max(initial=0) + 1, settings.width)
        self._features = nn.EmbeddingBag.from_pretrained(tags, freeze=False, include_last_offset=True)
        self._dense = nn.ModuleList([self.network, self._features]).to(device)
        self._optimizer = torch.optim.Adam(self._dense.parameters(), betas=(0.9, 0.98), fused=True)
        for chunk in table.state.split(CHUNK_ROWS):
            chunk[:, :-1] = torch.randn(len(chunk), settings.width) * recipe.initial_scale

    def run_epoch(
        self, ends: np.ndarray, number: int, rate_factor: float, advance: Callable[[float], None]
    ) -> float:
        """Returns the mean loss. Randomness comes from `number` alone, so a resumed run repeats exactly."""
        seed = [self._options.seed, number]
        epoch = Epoch(self._data, ends, self._recipe, self._options.max_history, seed)
        torch.manual_seed(np.random.SeedSequence(seed).generate_state(1)[0])
        self._optimizer.param_groups[0]["lr"] = rate_factor * self._recipe.dense_rate
        self._dense.train()
        losses = []
        for step, rows in self._table.steps(epoch):
            own = rows.vectors()
            loss = step_loss(
                self.network, self._with_tags(own, step.tags), step, "term" not in self._options.without
            )
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            rows.descend(own.grad, rate_factor * self._recipe.table_rate)  # pyright: ignore[reportArgumentType]
            losses.append(loss.detach())
            advance(len(losses) / len(epoch))
        self._dense.eval()
        return torch.stack(losses).mean().item()

    @torch.no_grad()
    def export(self, vectors: Tensor, frequencies: np.ndarray) -> None:
        """Fill vectors [items, W], features folded in. An item with no events starts as the rarest do."""
        state, seen = self._table.state, np.flatnonzero(frequencies)
        rarest = seen[np.argsort(frequencies[seen], kind="stable")[: min(_RAREST, len(seen) // 10 + 1)]]
        newcomer = state[torch.from_numpy(rarest), :-1].mean(0).to(self.device)
        for start in range(0, len(state), CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(state)))
            own = state[start : start + CHUNK_ROWS, :-1].to(self.device)
            own = torch.where(torch.from_numpy(frequencies[rows, None] > 0).to(self.device), own, newcomer)
            vectors[start : start + CHUNK_ROWS] = self._with_tags(own, self._data.tags.take(rows))

    def snapshot(self) -> dict[str, np.ndarray]:
        tensors = {f"dense/{name}": tensor for name, tensor in self._dense.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": tensor for name, tensor in moments.items()}
        return {
            name: tensor.cpu().numpy() for name, tensor in (tensors | {"table": self._table.state}).items()
        }

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._dense.load_state_dict(
            {name: torch.tensor(snapshot[f"dense/{name}"]) for name in self._dense.state_dict()}
        )
        moments: dict[int, dict[str, Tensor]] = {}
        for key in (key for key in snapshot if key.startswith("adam/")):
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(snapshot[key])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        for index, chunk in enumerate(self._table.state.split(CHUNK_ROWS)):
            chunk.copy_(torch.tensor(snapshot["table"][index * CHUNK_ROWS :][:CHUNK_ROWS]))

    def _with_tags(self, own: Tensor, tags: Tags) -> Tensor:
        if not len(tags.values):
            return own
        return own + self._features(*(torch.from_numpy(array).to(self.device) for array in tags))
