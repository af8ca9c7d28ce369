"""Cutting histories into training steps. A step names all its rows, so a cache can fetch them early."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...events import NO_ACTION, NO_TIME
from ...networks.history import Events, gap_buckets
from ..items import spans
from ..options import Recipe
from .dataset import Dataset
from .windows import deal, windows_over

# Requests may leave out actions and times, so some windows do too.
_WITHOUT_ACTIONS, _WITHOUT_TIMES, _WITHOUT_REQUEST_TIME = 0.25, 0.25, 0.5


class Disliked(NamedTuple):
    """A step's dislikes. They are no targets, and only teach the chance of each action."""

    positions: np.ndarray  # the event before each
    items: np.ndarray
    outcomes: np.ndarray
    weight: float  # of each, which is above 1 if they are a sample


class Step(NamedTuple):
    rows: np.ndarray  # [U], distinct and rising; all item numbers below index these
    events: Events  # [L], windows end to end
    lengths: np.ndarray  # [windows]
    positions: np.ndarray  # [P], the events whose successor is worth predicting
    targets: np.ndarray  # [P], the successor's item,
    outcomes: np.ndarray  # [P], its action,
    request_gaps: np.ndarray  # [P], and the bucket of the time until it
    negatives: np.ndarray  # [N], distinct and rising
    biases: np.ndarray  # [N] float32, the log of how many items each stands for
    ends: np.ndarray  # [P], the end of each one's window, among the P
    disliked: Disliked


class Negatives:
    """Draws items by the square root of their frequency. The commonest come every time."""

    def __init__(self, frequencies: np.ndarray, count: int) -> None:
        self._items = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
        self._count, weights = min(count, len(self._items)), np.sqrt(frequencies[self._items])
        places, tails = self._count - np.arange(self._count), weights[::-1].cumsum()[::-1]
        certain = int(np.argmax(weights[: self._count] * places <= tails[: self._count] * (1 + 1e-9)))
        self._chances = np.minimum(1, weights * places[certain] / tails[certain])
        self._edges = self._chances.cumsum()

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The items in rising order, and biases with which a sum over them estimates that over all."""
        drawn = self._edges[:-1].searchsorted(np.arange(self._count) + random.random(self._count), "right")
        items, first, times = np.unique(self._items[drawn], return_index=True, return_counts=True)
        return items, np.log(times / self._chances[drawn[first]]).astype(np.float32)


class Epoch:
    """One pass over each user's events before `ends`, and from any `starts` on, in random order."""

    def __init__(
        self,
        data: Dataset,
        ends: np.ndarray,
        recipe: Recipe,
        window: int,
        seed: list[int],
        starts: np.ndarray | None = None,
    ) -> None:
        self._data, self._recipe = data, recipe
        self._random, self._negative_random = np.random.default_rng(seed).spawn(2)
        self._negatives = Negatives(np.bincount(data.events.items[data.before(ends)]), recipe.negatives)
        starts = data.offsets[:-1] if starts is None else starts
        # Windows are ranges of the counted events.
        starts, ends = data.counted_events.searchsorted(starts), data.counted_events.searchsorted(ends)
        starts, lengths = windows_over(starts, ends - 1, window, self._random)
        self._windows = [
            (starts[own], lengths[own]) for own in deal(lengths, recipe.step_events, self._random)
        ]

    def __len__(self) -> int:
        return len(self._windows)

    def __iter__(self) -> Iterator[Step]:
        steps = (self._step(*windows) for windows in self._windows)
        return (step for step in steps if len(step.positions))

    def _step(self, starts: np.ndarray, lengths: np.ndarray) -> Step:
        data, random, places = self._data, self._random, spans(starts, lengths)
        indices, following = data.counted_events[places], data.counted_events[places + 1]
        items, actions, times = data.events.take(indices)
        actions[np.repeat(random.random(len(starts)) < _WITHOUT_ACTIONS, lengths)] = NO_ACTION
        times[np.repeat(random.random(len(starts)) < _WITHOUT_TIMES, lengths)] = NO_TIME
        positions = np.flatnonzero(data.wanted[following])
        successors = following[positions]
        request_gaps = gap_buckets(times[positions], data.events.times[successors])
        request_gaps[random.random(len(request_gaps)) < _WITHOUT_REQUEST_TIME] = 0

        negatives, biases = self._negatives.draw(self._negative_random)
        disliked = self._disliked(indices, following, max(1, len(items) - len(starts)))
        named = [items, data.events.items[successors], negatives, disliked.items]
        rows, inverse = np.unique(np.concatenate(named), return_inverse=True)
        items, targets, negatives, against = np.split(inverse, np.cumsum(list(map(len, named[:-1]))))
        labels = positions, targets, data.outcomes[successors], request_gaps
        ends = positions.searchsorted(lengths.cumsum().repeat(lengths)[positions])
        return Step(
            rows,
            Events(items, actions, times),
            lengths,
            *labels,
            negatives,
            biases,
            ends,
            disliked._replace(items=against),
        )

    def _disliked(self, events: np.ndarray, following: np.ndarray, most: int) -> Disliked:
        """The dislikes between each event and the next. With at most `most`, a step's rows stay bounded."""
        data, gaps = self._data, following - events - 1
        between, positions = spans(events + 1, gaps), np.arange(len(events)).repeat(gaps)
        kept = np.flatnonzero(data.disliked[between] & (data.outcomes[between] >= 0))
        weight = max(1.0, len(kept) / most)
        kept = self._random.permutation(kept)[:most]
        return Disliked(
            positions[kept], data.events.items[between[kept]], data.outcomes[between[kept]], weight
        )


def rows_per_step(recipe: Recipe, window: int) -> int:
    """No step names more: each window adds one successor to its events, and dislikes get what is left."""
    return 2 * (recipe.step_events + window) + recipe.negatives + 1
