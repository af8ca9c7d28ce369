"""Everything that gradient descent changes, and one epoch of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..catalogue.describer import Describer, usual_newcomer
from ..catalogue.text import TEXT_SIZE
from ..devices import choose_device
from ..embeddings.pipeline import PipelinedTable
from ..embeddings.placement import training_table
from ..embeddings.table import CHUNK_ROWS
from ..embeddings.trainable import TrainableTable
from ..networks.architectures import build_network
from ..networks.network import Network
from ..networks.settings import Settings
from ..scoring.stages import Stages
from ..storage.model import Model
from .items import Items
from .options import Recipe, TrainOptions

_STEPS_AN_EVENT = 100  # in which an item is taken to have been met, as a negative too, for each of its events
_LARGEST_AVERAGED = 1 << 30
_START_DIRECTIONS, _START_LENGTH = 32, 0.4


class Steps(Protocol):
    """An epoch. Each step has `rows`, the distinct table rows that it reads, in rising order."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


Loss = Callable[[Network, Tensor, Any], Tensor]  # of a step, given the vectors [U, W] of its rows
MakeEpoch = Callable[[list[int]], Steps]  # from a seed


class Learner:
    def __init__(
        self,
        items: Items,
        settings: Settings,
        recipe: Recipe,
        options: TrainOptions,
        table: TrainableTable,
        device: torch.device,
        vectors: Tensor,
    ) -> None:
        """vectors: [items, W], room for the exported table."""
        self._items, self._recipe, self._options = items, recipe, options
        self._table, self._vectors, self._described = table, vectors, items.described
        self._id_dropout = recipe.id_dropout * bool(items.tag_names or items.text)
        self.device = device
        torch.manual_seed(options.seed)
        self.network = build_network(settings, recipe.dropout)
        self._described_rows = len(items.tag_names) + TEXT_SIZE * bool(items.text)
        zeros = torch.zeros(max(1, self._described_rows), settings.width)
        self._features = nn.Embedding.from_pretrained(zeros, freeze=False)
        self._dense = nn.ModuleList([self.network, self._features]).to(device)
        self._optimizer = torch.optim.Adam(self._dense.parameters(), betas=(0.9, 0.98), fused=True)
        for chunk in table.state.split(CHUNK_ROWS):
            chunk[:, :-1] = torch.randn(len(chunk), settings.width) * recipe.initial_scale
        self._weights = [x.detach() for x in self._dense.parameters()] + [table.state[:, :-1]]
        # A table that may not fit in memory twice is left out, and then so is the rest.
        averaged = recipe.average_epochs > 1 and table.state.nbytes <= _LARGEST_AVERAGED
        self._means = [x.clone() for x in self._weights] if averaged else []

    @torch.no_grad()
    def start_near(self, likeness: np.ndarray) -> None:
        """Moves each item's vector by its row of `likeness`, so that those which are alike start close."""
        own = self._table.state[:, :-1]
        likeness = likeness[:, : min(_START_DIRECTIONS, own.shape[1])]
        turn = torch.linalg.qr(torch.randn(own.shape[1], likeness.shape[1]))[0].T
        own.mul_(0.3).add_(
            (functional.normalize(torch.tensor(likeness)) @ turn).to(own.device), alpha=_START_LENGTH
        )

    def average(self, epochs: int) -> None:
        """Take the weights into their moving average, after so many epochs."""
        for mean, weights in zip(self._means, self._weights, strict=False):
            mean.lerp_(weights, 2 / (1 + min(epochs, self._recipe.average_epochs)))

    def swap_with_average(self) -> None:
        for mean, weights in zip(self._means, self._weights, strict=False):
            held = weights.clone()
            weights.copy_(mean)
            mean.copy_(held)

    def run_epoch(
        self,
        make_epoch: MakeEpoch,
        loss_of: Loss,
        number: int,
        rate_factor: float,
        advance: Callable[[float], None],
    ) -> float:
        """Returns the mean loss. Randomness comes from `number` alone, so a resumed run repeats exactly."""
        epoch = make_epoch(seed := [self._options.seed, number])
        torch.manual_seed(np.random.SeedSequence(seed).generate_state(1)[0])
        self._optimizer.param_groups[0]["lr"] = rate_factor * self._recipe.dense_rate
        self._dense.train()
        losses = []
        for step, rows in self._table.steps(epoch):
            own = rows.vectors()
            loss = loss_of(self.network, self._with_tags(self._hide_some(own, step.rows), step.rows), step)
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            rows.descend(own.grad, rate_factor * self._recipe.table_rate)  # pyright: ignore[reportArgumentType]
            losses.append(loss.detach())
            advance(len(losses) / len(epoch))
        self._dense.eval()
        return torch.stack(losses).mean().item() if losses else 0.0

    @torch.no_grad()
    def export(self, frequencies: np.ndarray) -> Tensor:
        """Vectors [items, W], features folded in. An item with no events is as a new one would be."""
        state, newcomer = self._table.state, self._newcomer(frequencies)
        for start in range(0, len(state), CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(state)))
            own = state[start : start + CHUNK_ROWS, :-1].to(self.device)
            own = torch.where(torch.from_numpy(frequencies[rows, None] > 0).to(self.device), own, newcomer)
            self._vectors[start : start + CHUNK_ROWS] = self._with_tags(own, rows)
        return self._vectors

    def describer(self, frequencies: np.ndarray) -> Describer:
        items, weights = (
            self._items,
            self._features.weight.detach()[: self._described_rows].cpu().numpy().copy(),
        )
        start = self._newcomer(frequencies).cpu().numpy()
        return Describer(items.tag_names, weights, start, items.rarities, items.text)

    def model(
        self, settings: Settings, frequencies: np.ndarray, stages: Stages, report: dict[str, Any]
    ) -> Model:
        items, vectors = self._items, self.export(frequencies)
        catalogue = {"attributes": items.attributes, "describer": self.describer(frequencies)}
        return Model(
            settings, self.network, vectors, stages, items.vocabulary, items.names, report, **catalogue
        )

    @torch.no_grad()
    def start_from(self, model: Model) -> None:
        """Take over a version's weights. Its items must be the first."""
        self.network.load_state_dict(model.network.state_dict())
        counts, state = model.popularity.counts, self._table.state
        if model.describer and len(model.describer.vectors):
            self._features.weight[:] = torch.tensor(model.describer.vectors)
        else:
            self._id_dropout = 0  # a few events could not teach the tags from nothing
        # A version keeps no optimizer. An event's gradient is about 1 / step_events, which gives its state.
        experience = torch.from_numpy(_STEPS_AN_EVENT * (counts + 1) / self._recipe.step_events**2)
        for start in range(0, len(counts), CHUNK_ROWS):
            rows = np.arange(start, stop := min(start + CHUNK_ROWS, len(counts)))
            vectors = model.vectors[start:stop].to(self.device)
            state[start:stop, :-1] = vectors - self._with_tags(0 * vectors, rows)
            state[start:stop, -1] = experience[start:stop]
        state[len(counts) :, :-1] = self._newcomer(counts + 1)
        state[len(counts) :, -1] = experience.min() / 10

    def _newcomer(self, frequencies: np.ndarray) -> Tensor:
        """What stands for the id of an item with no events."""
        own = self._table.state[:, :-1]
        return (torch.zeros(own.shape[1]) if self._id_dropout else usual_newcomer(own, frequencies)).to(
            self.device
        )

    def snapshot(self) -> dict[str, np.ndarray]:
        tensors = {f"dense/{name}": tensor for name, tensor in self._dense.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": tensor for name, tensor in moments.items()}
        tensors |= {f"mean/{index}": mean for index, mean in enumerate(self._means)}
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
        for index, mean in enumerate(self._means):
            mean.copy_(torch.tensor(snapshot[f"mean/{index}"]))

    def _hide_some(self, own: Tensor, rows: np.ndarray) -> Tensor:
        """So that the tags learn to stand alone, as they must for a new item."""
        if not self._id_dropout:
            return own
        hidden = (torch.rand(len(rows)) < self._id_dropout) & torch.from_numpy(self._described[rows])
        return own * ~hidden[:, None].to(self.device)

    def _with_tags(self, own: Tensor, rows: np.ndarray) -> Tensor:
        if not self._described_rows:
            return own
        return self._items.descriptions.take(rows).added_to(own, self._features.weight)


@contextmanager
def learner_for(
    items: Items, settings: Settings, recipe: Recipe, options: TrainOptions, step_rows: int, scratch: Path
) -> Iterator[Learner]:
    """No step may name more than `step_rows` rows."""
    device, shape = choose_device(options.device), (len(items.vocabulary), settings.width)
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        training_table(*shape, device, options.cache_rows, min(shape[0], step_rows), scratch) as table,
    ):
        if isinstance(table, PipelinedTable):  # a table that needs a cache may not fit in memory twice
            vectors = np.memmap(scratch / "vectors", np.float32, "w+", shape=shape)
        else:
            vectors = np.empty(shape, np.float32)
        yield Learner(items, settings, recipe, options, table, device, torch.from_numpy(vectors))
