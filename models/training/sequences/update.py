"""Continuing a version's network and sources on new events. The log need not hold the old ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ....kernels.jagged import offsets_of
from ...feed import Erasures
from ...logs.event_log import EventLog, ItemFile
from ...networks.history import positions_in
from ...signals.boundary import NO_LOG, Boundary
from ...signals.events import LaterEvents
from ...signals.neighbours import KEPT_NEIGHBOURS, NEARBY, Neighbours
from ...signals.popularity import Popularity
from ...signals.sources.network import NetworkOutputs
from ...storage.model import Model
from ..items import numbered_after
from ..learner import Learner, learner_for
from ..options import Recipe, TrainOptions
from ..progress import Progress
from .dataset import Dataset
from .loss import step_loss
from .past import TREND_SHARE
from .plans import Shape, recipe_for
from .splits import learnable
from .steps import Epoch, rows_per_step

_RATES, _LAST_RATES = (1.0, 0.6, 0.3), (0.6, 0.3)
_CONTEXT = 50  # of a user's older events, so many are learned again with the new ones


class SequenceUpdate:
    def __init__(
        self,
        parent: Model,
        log: EventLog,
        end: float,
        file: ItemFile | None,
        options: TrainOptions,
        users: ItemFile | None = None,
        erasures: Erasures | None = None,
    ) -> None:
        """The events up to `end` are the parent's own."""
        self._parent, self._options = parent, options
        self._users, self._erasures = users, erasures or {}
        ids, rows = numbered_after(parent.vocabulary.ids.tolist(), log.item_ids)
        log = replace(log, item_ids=ids, items=rows[log.items])
        data = Dataset.of(log, file, options, parent.describer, parent=parent.settings)
        text = parent.describer.text if parent.describer else None
        self.data = data = replace(data, items=data.items.with_text(file, text))
        self.new_from = self._learned_until = data.ends_before(np.nextafter(end, np.inf))
        self._inherited = np.zeros(len(data.items.vocabulary), np.int64)
        self._inherited[: len(parent.vocabulary)] = parent.popularity.counts
        recipe = _recipe_of(parent)
        # It is items that change from day to day. At its full rate, the network learns a few events by heart.
        self._recipe = replace(recipe, dense_rate=recipe.dense_rate / 10, average_epochs=1)
        self._epochs = 0

    @contextmanager
    def learner(self, scratch: Path) -> Iterator[Learner]:
        parent, rows = self._parent, rows_per_step(self._recipe, self._options.max_history)
        with learner_for(
            self.data.items, parent.settings, self._recipe, self._options, rows, scratch
        ) as learner:
            learner.start_from(parent)
            yield learner

    def learn(self, learner: Learner, ends: np.ndarray, progress: Progress) -> None:
        """Train the network on the events before `ends` that it has not learned yet."""
        settings, stages = self._parent.settings, self._parent.stages
        outputs = stages.sources.by_name.get("network")
        if (isinstance(outputs, NetworkOutputs) and outputs.frozen) or not len(learnable(self.data, ends)):
            return
        with_term = bool(stages.retriever.blend.term)
        loss = partial(
            step_loss, recipe=self._recipe, exclude_seen=settings.exclude_seen, with_term=with_term
        )
        make_epoch = partial(self._epoch, self._learned_until, ends)
        for rate in _LAST_RATES if self._epochs else _RATES:
            self._epochs += 1
            learner.run_epoch(
                make_epoch, loss, self._epochs, rate, partial(progress, "Learning the new events")
            )
        self._learned_until = ends

    def model(self, learner: Learner, ends: np.ndarray, boundary: Boundary = NO_LOG) -> Model:
        """The model with the new events before `ends` counted.

        Its head and its report are still the parent's.
        """
        data, old = self.data, self._parent.stages
        (new, _), visible = data.between(self.new_from, ends), data.before(ends)
        frequencies = self._inherited + self._tally(new)
        frequencies[: len(self._parent.vocabulary)] += 1  # or they would lose their vectors
        counts, wanted = self._inherited + self._tally(new[data.wanted[new]]), visible[data.wanted[visible]]

        # A version keeps only the counts of what it predicts, and these stand in for those of all events.
        scale = len(visible) / max(1, len(wanted))
        recount = partial(
            self._neighbours, ends, *(np.maximum(scale * x, 1) for x in (self._inherited, counts))
        )
        later = LaterEvents(
            *data.in_time_order(new),
            boundary,
            len(counts),
            data.items.descriptions,
            data.items.rarities,
            recount,
            self._users,
            self._erasures,
            data.items.records,
        )

        blend, known = old.retriever.blend, (frequencies > 0) | data.items.listed
        newest = wanted[np.argsort(-data.moments[wanted])[: int(TREND_SHARE * counts.sum()) * data.timed]]
        prior = blend.popularity * np.log1p(counts) + blend.trend * np.log1p(self._tally(newest))
        order = np.argsort(-counts, kind="stable")
        retriever = old.retriever._replace(
            popularity=Popularity(counts, order[known[order]]),
            neighbours=recount(old.retriever.neighbours, NEARBY),
            prior=np.where(known, prior, -np.inf).astype(np.float32),
        )
        sources = old.sources.changed(lambda name, source: source.continued(name, later))
        stages = old._replace(retriever=retriever, sources=sources)
        return learner.model(self._parent.settings, frequencies, stages, self._parent.report)

    def _epoch(self, since: np.ndarray, ends: np.ndarray, seed: list[int]) -> Epoch:
        """Each user's new events after some old ones; and, lest it forget, as many of other users' events."""
        firsts, active = np.maximum(self.data.offsets[:-1], since - _CONTEXT), ends > since
        others = np.random.default_rng(seed).permutation(np.flatnonzero(~active))
        active[others[(ends - firsts)[others].cumsum() <= (ends - since).sum()]] = True
        return Epoch(
            self.data, ends, self._recipe, self._options.max_history, seed, np.where(active, firsts, ends)
        )

    def _neighbours(
        self, ends: np.ndarray, before: np.ndarray, after: np.ndarray, old: Neighbours, worth: np.ndarray
    ) -> Neighbours:
        """The old pairs, and those that a new event is part of. before, after: [items], their frequencies."""
        data, size, active = self.data, len(after), ends > self.new_from
        starts = np.maximum(data.offsets[:-1], self.new_from - _CONTEXT)[active]
        found = [_pairs_in(old, before)]
        for stops, sign in (ends[active], 1), (self.new_from[active], -1):
            events, offsets = data.between(starts, stops)
            table = Neighbours.of(data.events.items[events], offsets, data.wanted[events], size, size, worth)
            items, others, weights = _pairs_in(table, self._tally(events))
            found.append((items, others, sign * weights))
        return _strongest(*map(np.concatenate, zip(*found, strict=True)), frequencies=after)

    def _tally(self, events: np.ndarray) -> np.ndarray:
        return np.bincount(self.data.events.items[events], minlength=len(self._inherited))


def _recipe_of(parent: Model) -> Recipe:
    """The one that it was trained with, which `--effort best` may have chosen. Older reports have none."""
    if recorded := parent.report.get("recipe"):
        return Recipe(**recorded | {"targets": tuple(recorded["targets"])})
    log = parent.report["log"]
    shape = Shape(log.get("events") or sum(log["labels"].values()), log["users"], log["items"])
    return recipe_for(shape, parent.settings.width)


def _damping(items: np.ndarray, others: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """What `Neighbours.of` divides a pair's count by."""
    return (frequencies**0.5)[items] * (frequencies**0.25)[others]


def _pairs_in(table: Neighbours, frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's item, its neighbour, and how often the two were met together."""
    items = table.sources()
    return items, table.rows, table.strengths * _damping(items, table.rows, frequencies)


def _strongest(items: np.ndarray, others: np.ndarray, met: np.ndarray, frequencies: np.ndarray) -> Neighbours:
    pairs, inverse = np.unique(items << 32 | others, return_inverse=True)
    met = np.bincount(inverse, met)
    pairs, met = pairs[met > 0.01], met[met > 0.01]  # the rest is rounding
    items, others = pairs >> 32, pairs & 0xFFFFFFFF
    strengths = (met / _damping(items, others, frequencies)).astype(np.float32)
    sizes = np.bincount(items, minlength=len(frequencies))
    # Positive floats sort as their bits do.
    kept = np.argsort(items << 32 | 0x7FFFFFFF - strengths.view(np.int32))[
        positions_in(sizes) < KEPT_NEIGHBOURS
    ]
    return Neighbours.frozen(offsets_of(sizes.clip(max=KEPT_NEIGHBOURS)), others[kept], strengths[kept])
