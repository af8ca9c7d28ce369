"""An event log, in terms of table rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...catalogue.describer import Describer
from ...errors import InputError
from ...events import MAX_ACTIONS, NO_ACTION, NO_TIME, action_name
from ...logs.event_log import EventLog, ItemFile
from ...networks.history import Events
from ...networks.settings import Settings
from ..items import Items, spans
from ..options import RARE_REPEATS, TrainOptions


@dataclass(frozen=True)
class Dataset:
    items: Items
    actions: tuple[str, ...]
    predicted: tuple[str, ...]
    offsets: np.ndarray  # [users + 1]
    events: Events
    moments: np.ndarray  # [events], their order across users
    timed: bool
    wanted: np.ndarray  # [events], whether it is worth predicting
    outcomes: np.ndarray  # [events], its action's index in `predicted`, or -1

    @staticmethod
    def of(
        log: EventLog, items: ItemFile | None, options: TrainOptions, describer: Describer | None = None
    ) -> Dataset:
        actions = tuple(log.action_names[:MAX_ACTIONS])
        predicted = _predicted(actions, options.target_actions)
        numbers = np.where(log.actions <= MAX_ACTIONS, log.actions, NO_ACTION).astype(np.int64)
        outcomes = np.array([predicted.index(a) if a in predicted else -1 for a in ("", *actions)])[numbers]
        use_times = log.timed and "time" not in options.without
        times = np.floor(log.moments).astype(np.int64) if use_times else np.full(len(numbers), NO_TIME)
        return Dataset(
            Items.of(log.item_ids, items, "features" not in options.without, describer),
            actions=actions,
            predicted=predicted,
            offsets=log.offsets,
            events=Events(log.items.astype(np.int64), numbers, times),
            moments=log.moments,
            timed=log.timed,
            wanted=outcomes >= 0 if options.target_actions else np.ones(len(numbers), bool),
            outcomes=outcomes,
        )

    def before(self, ends: np.ndarray) -> np.ndarray:
        """The indices of the events before each user's end."""
        return spans(self.offsets[:-1], ends - self.offsets[:-1])

    def owners(self, events: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, events, "right") - 1

    def settings(self, options: TrainOptions, ends: np.ndarray) -> Settings:
        visible = self.before(ends)
        pairs = self.owners(visible) * len(self.items.vocabulary) + self.events.items[visible]
        repeats = np.ones(len(pairs), bool)
        repeats[np.unique(pairs, return_index=True)[1]] = False
        return options.settings(
            actions=self.actions,
            predicted=self.predicted,
            exclude_seen=bool(repeats[self.wanted[visible]].mean() < RARE_REPEATS),
        )

    def contents(self) -> list[np.ndarray]:
        return [
            self.items.vocabulary.ids.data,
            *self.items.tags,
            *self.items.words,
            self.offsets,
            *self.events,
            self.moments,
        ]


def _predicted(actions: tuple[str, ...], asked: tuple[str, ...]) -> tuple[str, ...]:
    names = set(map(action_name, asked))
    if missing := sorted(names.difference(actions)):
        present = ", ".join(actions) or "no action column; name one with --action-col"
        raise InputError(f"--target-actions: the log has no action {missing[0]!r}; it has {present}")
    return tuple(sorted(names or actions))
