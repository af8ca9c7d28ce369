"""Training the sequence network on labels. It learns what the rest of the head has left over."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....kernels import Jagged
from ...logs.impression_log import ImpressionLog
from ...networks.history import Events, gap_buckets, pack_histories
from ...networks.network import Network, Prefixes
from ...signals.counters.state import MAX_HISTORY
from ..items import spans
from ..options import Recipe
from ..windows import deal, windows_over
from .objective import loss_of


def recipe_for(rows: int) -> Recipe:
    step = int(np.clip(rows // 100, 256, 4_096))
    return Recipe(step, dropout=0.2, dense_rate=1e-3, table_rate=0.01, initial_scale=0.01, id_dropout=0)


def rows_per_step(recipe: Recipe, log: ImpressionLog) -> int:
    """No step names more."""
    return recipe.step_events + MAX_HISTORY + int(np.bincount(log.users, np.diff(log.offsets)).max())


class Step(NamedTuple):
    rows: np.ndarray  # [U], distinct and rising; all item numbers below index these
    events: Events  # [L], windows end to end
    lengths: np.ndarray  # [windows]
    prefixes: (
        np.ndarray
    )  # [3, S]: each slate's last event, the bucket of the time since, and the events so far
    shown: np.ndarray  # [C], the slates' rows in the log
    candidates: np.ndarray  # [C], their items,
    owners: np.ndarray  # [C], their slates,
    networked: np.ndarray  # [C], and whether the network knows them
    per_window: np.ndarray  # [windows], how many of them each has


class Sequences:
    """Each user's labelled rows, and the slates from `start` to `stop` that follow at least one of them."""

    def __init__(
        self, log: ImpressionLog, start: int, stop: int, networked: np.ndarray, recipe: Recipe, window: int
    ) -> None:
        self._log, self._networked, self._step_cost, self._window = log, networked, recipe.step_events, window
        # One number that sorts slates by user, and then by moment.
        order = log.users.astype(np.int64) << 32 | log.moments.searchsorted(log.moments)
        rows = np.flatnonzero((log.outcomes.any(1) & networked[log.items])[: log.offsets[stop]])
        slates = log.offsets.searchsorted(rows, "right") - 1
        by_user = order[slates].argsort(kind="stable")
        rows, slates = rows[by_user], slates[by_user]
        last_labels = len(log.labels) - log.outcomes[rows, ::-1].argmax(1)
        self._events = Events(log.items[rows].astype(np.int64), last_labels, self._times(slates))
        self._user_offsets = log.users[slates].searchsorted(np.arange(len(log.user_ids) + 1))

        lasts = order[slates].searchsorted(order[start:stop]) - 1
        following = np.flatnonzero(lasts >= self._user_offsets[log.users[start:stop]])
        following = following[lasts[following].argsort(kind="stable")]
        self._slates, self._lasts = start + following, lasts[following]
        self._sizes = np.diff(log.offsets)[self._slates]

    def __bool__(self) -> bool:
        return bool(len(self._slates))

    def epoch(self, seed: list[int]) -> "Epoch":
        random, offsets = np.random.default_rng(seed), self._user_offsets
        starts, lengths = windows_over(offsets[:-1], offsets[1:], self._window, random)
        firsts, stops = self._lasts.searchsorted([starts, starts + lengths])
        shown = np.diff(np.append(0, self._sizes.cumsum())[[firsts, stops]], axis=0)[0]
        windows = np.stack([starts, lengths, firsts, stops - firsts, shown])[:, shown > 0]
        return Epoch(
            self, [windows[:, own] for own in deal(windows[1] + windows[4], self._step_cost, random)]
        )

    def step(self, windows: np.ndarray) -> Step:
        """windows: [5, n], each one's first event and events, its first slate and slates, and its rows."""
        starts, lengths, firsts, counts, per_window = windows
        chosen, (items, actions, times) = spans(firsts, counts), self._events.take(spans(starts, lengths))
        slates, sizes, so_far = self._slates[chosen], self._sizes[chosen], self._lasts[chosen] + 1
        so_far -= starts.repeat(counts)
        lasts = (lengths.cumsum() - lengths).repeat(counts) + so_far - 1
        prefixes = np.stack([lasts, gap_buckets(times[lasts], self._times(slates)), so_far])
        shown = spans(self._log.offsets[slates], sizes)
        rows, inverse = np.unique(np.concatenate([items, self._log.items[shown]]), return_inverse=True)
        (items, candidates), owners = np.split(inverse, [len(items)]), np.arange(len(slates)).repeat(sizes)
        events, known = Events(items, actions, times), self._networked[rows[candidates]]
        return Step(rows, events, lengths, prefixes, shown, candidates, owners, known, per_window)

    @torch.no_grad()
    def parts(self, network: Network, vectors: Tensor, device: torch.device) -> np.ndarray:
        """[the log's rows, 2], zero but for these slates. vectors: [items, W]."""
        found = np.zeros((len(self._log.items), 2), np.float32)
        for step in self.epoch([0]):
            found[step.shown] = _parts(network, vectors[step.rows].to(device), step).cpu().numpy()
        return found

    def _times(self, slates: np.ndarray) -> np.ndarray:
        return np.floor(self._log.moments[slates]).astype(np.int64)


class Epoch:
    def __init__(self, sequences: Sequences, steps: list[np.ndarray]) -> None:
        self._sequences, self._steps = sequences, [windows for windows in steps if windows.size]

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return map(self._sequences.step, self._steps)


def step_loss(network: Network, vectors: Tensor, step: Step, start: np.ndarray, log: ImpressionLog) -> Tensor:
    """On the first label. start: [the log's rows], its logit without the network."""
    logits, outcomes, owners = (
        torch.from_numpy(x).to(vectors.device)
        for x in (start[step.shown, None], log.outcomes[step.shown, :1], step.owners)
    )
    return loss_of(logits + _parts(network, vectors, step).sum(1, keepdim=True), outcomes.float(), owners)[0]


def _parts(network: Network, vectors: Tensor, step: Step) -> Tensor:
    """[C, 2] from the vectors [U, W] of the step's rows."""
    (lasts, request_gaps, lengths), candidates, owners, networked = (
        torch.from_numpy(x).to(vectors.device)
        for x in (step.prefixes, step.candidates, step.owners, step.networked)
    )
    encoding = network.encode(
        vectors, pack_histories(step.events, step.lengths, vectors.device), every_event=True
    )
    prefixes = Prefixes(encoding.users.index_select(0, lasts), request_gaps, lengths, owners)
    grouped = Jagged.from_lengths(vectors.index_select(0, candidates), step.per_window)
    return network.score(encoding.memory, grouped, prefixes) * networked[:, None]
