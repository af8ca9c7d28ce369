"""An event log, in terms of table rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...catalogue.describer import Describer
from ...errors import InputError
from ...events import MAX_ACTIONS, NO_ACTION, NO_TIME, action_name
from ...feed import user_key
from ...logs.event_log import Column, EventLog, ItemFile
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
    context: Mapping[str, Column]  # [events] each
    user_keys: np.ndarray  # [users]; empty with no user file
    user_file: ItemFile | None

    @staticmethod
    def of(
        log: EventLog,
        items: ItemFile | None,
        options: TrainOptions,
        describer: Describer | None = None,
        users: ItemFile | None = None,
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
            context=log.context,
            user_keys=np.array(list(map(user_key, log.user_ids if users else ())), np.int64),
            user_file=users,
        )

    def before(self, ends: np.ndarray) -> np.ndarray:
        """The indices of the events before each user's end."""
        return spans(self.offsets[:-1], ends - self.offsets[:-1])

    def ends_before(self, moment: float) -> np.ndarray:
        """Each user's end, such that only earlier events are before it."""
        earlier = np.append(0, np.cumsum(self.moments < moment))
        return self.offsets[:-1] + np.diff(earlier[self.offsets])

    def in_time_order(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items and the moments of those of these events that are worth predicting."""
        events = events[self.wanted[events]]
        events = events[self.moments[events].argsort(kind="stable")]
        return self.events.items[events], self.moments[events].astype(np.float64)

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
            context=tuple(self.context),
            has_user_file=bool(self.user_file),
        )

    def contents(self) -> list[np.ndarray]:
        return [
            self.items.vocabulary.ids.data,
            *self.items.tags,
            *self.items.words,
            self.offsets,
            *self.events,
            self.moments,
            *(column.codes for column in self.context.values()),
        ]


def _predicted(actions: tuple[str, ...], asked: tuple[str, ...]) -> tuple[str, ...]:
    names = set(map(action_name, asked))
    if missing := sorted(names.difference(actions)):
        present = ", ".join(actions) or "no action column; name one with --action-col"
        raise InputError(f"--target-actions: the log has no action {missing[0]!r}; it has {present}")
    return tuple(sorted(names or actions))
