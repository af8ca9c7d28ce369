"""Continuing an impression version on new slates. The counters go on from its snapshot."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import linear

from ...kernels.jagged import offsets_of
from ..embeddings.placement import serving_table
from ..feed import Erasures, Fact
from ..logs.event_log import ItemFile
from ..logs.impression_log import ImpressionLog
from ..networks.history import positions_in
from ..ranker import Ranker
from ..scoring.head import LIMIT, Head, Layers
from ..signals.live import LiveCounters
from ..signals.neighbours import Neighbours
from ..signals.popularity import Popularity
from ..storage.model import Model
from ..threads import one_thread
from ..training.impressions.mixing import calibrate
from ..training.impressions.objective import Exposure, Rows, loss_of
from ..training.impressions.planning import buckets
from ..training.impressions.replay import boundary_of
from ..training.impressions.sequence import Sequences, recipe_for, rows_per_step, step_loss
from ..training.items import Items
from ..training.learner import Learner, learner_for
from ..training.options import TrainOptions
from ..training.progress import Progress
from .grown_layout import grown_layout
from .impression_trial import first_after, scores_of_last, unseen_slates
from .later import in_terms_of, numbered_after

_NETWORK_RATE, _LAYERS_RATE, _EXPOSURE_RATE = 0.3, 2e-4, 0.05
_STEP_ROWS, _EXPOSURE_STEPS = 512, 100


class ImpressionUpdate:
    """The trees stay as they are. The layers and the sequence network learn what is now missed."""

    def __init__(
        self,
        parent: Model,
        log: ImpressionLog,
        files: tuple[ItemFile | None, ItemFile | None],
        options: TrainOptions,
        unslated: Sequence[Fact],
        erasures: Erasures,
    ) -> None:
        """files: of items and of users. unslated: events that servers count and no slate holds."""
        assert parent.live
        self._parent, self._live, self._options, self._unslated = parent, parent.live, options, unslated
        ids, rows = numbered_after(parent.vocabulary.ids.tolist(), log.item_ids)
        self._log = log = replace(in_terms_of(parent.live.layout, log), item_ids=ids, items=rows[log.items])
        items = Items.of(ids, files[0], "features" not in options.without, parent.describer)
        self._items = items.with_text(files[0], parent.describer.text if parent.describer else None)
        self._layout = grown_layout(parent.live.layout, self._items, *files, erasures)
        self._first = self._learned_until = first_after(log, parent.live.boundary.end)
        self._recipe, self._model = recipe_for(parent.report["log"]["rows"]), parent

    @contextmanager
    def learner(self, scratch: Path) -> Iterator[Learner]:
        settings, rows = self._parent.settings, rows_per_step(self._recipe, self._log)
        with learner_for(self._items, settings, self._recipe, self._options, rows, scratch) as learner:
            learner.start_from(self._parent)
            yield learner

    def learn(self, learner: Learner, stop: int, progress: Progress) -> Model:
        """The slates before `stop` that it has not learned yet. Its counters are still the parent's."""
        log, start, known = self._log, self._learned_until, self._networked(stop)
        if start == self._first:
            self._model = self._grown(learner, self._live.head, start)
            self._read(self._model, learner.device, progress)
        assert self._model.live
        rows, head = self._rows.between(start - self._first, stop - self._first), self._model.live.head
        progress("Learning the new rows", 0)
        head, exposure = _tuned(head, rows, self._options.seed)
        if known.any():
            left_over = np.zeros(len(log.items), np.float32)
            without_network = rows.signals * (np.arange(rows.signals.shape[1], dtype=np.float32) >= 2)
            left_over[slice(*log.offsets[[start, stop]])] = (head.logits(without_network) + exposure)[:, 0]
            slates = Sequences(log, start, stop, known, self._recipe, self._parent.settings.max_history)
            loss, advance = (
                partial(step_loss, start=left_over, log=log),
                partial(progress, "Learning the new rows"),
            )
            learner.run_epoch(slates.epoch, loss, stop, _NETWORK_RATE, advance)
        newest = self._rows.between(0, stop - self._first)
        head.linear[:, -1] += calibrate(head.logits(newest.signals), newest.outcomes, stretch=False)[1]
        self._learned_until, self._model = stop, self._grown(learner, head, stop)
        return self._model

    def counted(self, model: Model) -> Model:
        """With the counters at the log's end."""
        assert model.live
        old, new = self._live.boundary, boundary_of(self._slates, self._log.item_ids, time.time())
        if new.start <= old.end:
            new = new._replace(start=max(old.start, new.start), marks=np.union1d(old.marks, new.marks))
        # A server counts what follows the boundary.
        self._counters.follow(fact for fact in self._unslated if fact.moment < new.start)
        live = model.live._replace(snapshot=self._counters.contents(), boundary=new, token=uuid.uuid4().hex)
        return replace(model, live=live)

    def _read(self, model: Model, device: torch.device, progress: Progress) -> None:
        """Counts the new slates, and keeps the signals that each was met with."""
        with ranker_of(model, device, self._options) as ranker:
            self._slates, sizes = unseen_slates(ranker, self._log), np.diff(self._log.offsets[self._first :])
            found = scores_of_last(len(sizes), self._slates, ranker, progress)
            signals = np.concatenate([np.asarray(one.signals) for one in found])
        assert ranker.counters
        self._counters, outcomes = ranker.counters, self._log.outcomes[-len(signals) :].astype(np.float32)
        places = buckets(positions_in(sizes) * (self._log.positions is not None))
        self._rows = Rows(signals, outcomes, places, offsets_of(sizes))

    def _grown(self, learner: Learner, head: Head, stop: int) -> Model:
        shows, parent = self._shows(stop), self._parent
        counts = parent.counts._replace(
            popularity=Popularity(shows),
            neighbours=Neighbours.none(len(shows)),
            prior=np.zeros_like(shows, "f4"),
        )
        live = self._live._replace(layout=self._layout, head=head, networked=self._networked(stop))
        return learner.model(
            parent.settings, shows + (np.arange(len(shows)) < len(parent.vocabulary)), counts, {}, live
        )

    def _shows(self, stop: int) -> np.ndarray:
        new = self._log.items[slice(*self._log.offsets[[self._first, stop]])]
        shows = np.bincount(new, minlength=len(self._items.vocabulary))
        shows[: len(self._parent.vocabulary)] += self._parent.counts.popularity.counts
        return shows

    def _networked(self, stop: int) -> np.ndarray:
        known = (self._shows(stop) > 0) | (np.diff(self._layout.fixed.tag_offsets) > 0)
        return known & self._live.networked.any()


@one_thread()  # a step is too small to share out
def _tuned(head: Head, rows: Rows, seed: int) -> tuple[Head, np.ndarray]:
    """After one pass over the rows; and what their positions add to the logits [R, labels]."""
    random, slates = np.random.default_rng(seed), len(rows.sizes)
    steps = min(slates, len(rows.signals) // _STEP_ROWS + 1)
    exposure, (standard, *matrices) = Exposure(rows), map(torch.tensor, head.layers)
    # The head was calibrated after it was fitted, which is no mistake for the layers to mend.
    stretch, rest = torch.ones(len(head.linear), requires_grad=True), head._replace(layers=Layers())

    def descend(optimizer: torch.optim.Optimizer, some: Rows, logits: torch.Tensor) -> None:
        optimizer.zero_grad()
        outcomes, slates = torch.from_numpy(some.outcomes), torch.from_numpy(some.slates)
        loss_of(stretch * logits + exposure(some), outcomes, slates).sum().backward()
        optimizer.step()

    optimizer = torch.optim.Adam([stretch, *exposure.parameters()], _EXPOSURE_RATE)
    some = rows.take(random.permutation(slates)[: max(1, 40 * slates // steps)])
    fixed = torch.from_numpy(head.logits(some.signals)).float()
    for _ in range(_EXPOSURE_STEPS):
        descend(optimizer, some, fixed)
    optimizer = torch.optim.Adam([matrix.requires_grad_() for matrix in matrices], _LAYERS_RATE)
    for chosen in np.array_split(random.permutation(slates), steps) if len(head.layers.first) else ():
        x = ((torch.from_numpy((some := rows.take(chosen)).signals) - standard[0]) * standard[1]).clamp(
            -LIMIT, LIMIT
        )
        for depth, matrix in enumerate(matrices):
            x = linear(x.relu() if depth else x, matrix[:, :-1], matrix[:, -1])
        descend(optimizer, some, x + torch.from_numpy(rest.logits(some.signals)).float())
    layers = Layers(head.layers.standard, *(matrix.detach().numpy() for matrix in matrices))
    return Head(head.linear.copy(), layers, head.trees), exposure(rows).detach().numpy()


def without_erased(model: Model, erasures: Erasures) -> Model:
    """An impression version with no counts or features of these users, up to their erasures."""
    assert model.live
    if not erasures:
        return model
    counters = LiveCounters(model.live.layout, model.vocabulary, model.live.boundary)
    counters.restore(model.live.snapshot)
    counters.erase(erasures)
    return replace(model, live=model.live._replace(layout=counters.layout, snapshot=counters.contents()))


def ranker_of(model: Model, device: torch.device, options: TrainOptions) -> Ranker:
    """For a model that is not a version yet."""
    popularity = model.counts.popularity
    return Ranker(
        model,
        0,
        serving_table(model.vectors, popularity.order, popularity.counts, device, options.cache_rows),
    )
