"""The network's size and its schedule, as they follow from the log's shape and the effort asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...networks.settings import Settings
from ..options import Recipe, TrainOptions
from .dataset import Dataset

_QUICK_EPOCHS = 6
_SMALL_EVENTS, _MANY_ITEMS = 64_000, 250_000
_DENSE, _VERY_DENSE = 50, 150  # events for each item
_WHOLE_SOFTMAX_ITEMS = 2_048


class Shape(NamedTuple):
    events: int
    users: int
    items: int

    @staticmethod
    def of(data: Dataset, ends: np.ndarray) -> Shape:
        events = data.before(ends)
        return Shape(
            len(events), len(np.unique(data.owners(events))), len(np.unique(data.events.items[events]))
        )


class Plan(NamedTuple):
    options: TrainOptions  # with a width and layers
    recipe: Recipe

    @staticmethod
    def suited_to(shape: Shape, options: TrainOptions) -> Plan:
        """A sparse log gains from width and not from depth. A very dense one can feed both."""
        width, layers = Settings.width, Settings.layers
        if options.arch == "transformer" and shape.events > _SMALL_EVENTS:
            wide = options.effort != "quick" and shape.items <= _MANY_ITEMS
            width, layers = (
                (2 * width if wide else width),
                layers if shape.events > _VERY_DENSE * shape.items else 1,
            )
        epochs = options.epochs or (_QUICK_EPOCHS if options.effort == "quick" else None)
        options = replace(
            options, width=options.width or width, layers=options.layers or layers, epochs=epochs
        )
        return Plan(options, recipe_for(shape, options.settings().width))

    def sized(self, settings: Settings) -> Settings:
        return replace(settings, width=self._size.width, layers=self._size.layers, heads=self._size.heads)

    def variations(self, asked: TrainOptions) -> Iterator[Variation]:
        """What `--effort best` tries, each on top of the best so far. A size that was asked for stays."""
        yield lambda plan: plan._with(dropout=plan.recipe.dropout + 0.15)
        yield lambda plan: plan._with(dropout=self.recipe.dropout - 0.1)
        yield lambda plan: plan._with(targets=(1.0,), negatives=4 * plan.recipe.negatives)
        if not asked.layers:
            yield lambda plan: plan._replace(options=replace(plan.options, layers=self._size.layers + 1))
        if not asked.width:
            options = {"width": 2 * self._size.width, "heads": 2 * self._size.heads}
            yield lambda plan: Plan(replace(plan.options, **options), plan.recipe)._with(
                table_rate=plan.recipe.table_rate / 2
            )

    @property
    def _size(self) -> Settings:
        return self.options.settings()

    def _with(self, **changes: Any) -> Plan:
        return self._replace(recipe=replace(self.recipe, **changes))


Variation = Callable[[Plan], Plan]


def recipe_for(shape: Shape, width: int) -> Recipe:
    """The same on every device, so that a GPU trains the model that a CPU would."""
    events, users, items = shape
    return Recipe(
        # A small log needs small steps to get enough of them.
        step_events=min(max(events // 192, min(events // 48, 1_024), 128), 2_048),
        # Short histories and rare items are soon learned by heart.
        dropout=0.2 if events > _DENSE * items else 0.3 if events > 100 * users else 0.5,
        negatives=_WHOLE_SOFTMAX_ITEMS if items <= _WHOLE_SOFTMAX_ITEMS else Recipe.negatives,
        # Later events make up for a lack of data, and otherwise only blur which one is next.
        targets=(1.0, 0.15) if events > _VERY_DENSE * items else Recipe.targets,
        # A step of every number in a row moves a logit in proportion to the width.
        table_rate=min(0.2, 10 / width),
        average_epochs=5,
    )
