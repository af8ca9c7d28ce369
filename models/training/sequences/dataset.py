"""An event log, in terms of table rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....kernels.jagged import offsets_of
from ...catalogue.describer import Describer
from ...catalogue.vocabulary import UNKNOWN
from ...errors import InputError
from ...events import MAX_ACTIONS, NO_ACTION, NO_TIME, action_name
from ...feed import FIRST_USER_KEY, user_key
from ...logs.event_log import Column, EventLog, ItemFile
from ...networks.history import Events
from ...networks.settings import Settings
from ...scoring.actions import action_number, dislike_mask
from ...signals.counters.quota import allowed_events, empty_quota
from ..items import Items, spans
from ..options import RARE_REPEATS, TrainOptions


@dataclass(frozen=True)
class Dataset:
    items: Items
    actions: tuple[str, ...]
    predicted: tuple[str, ...]
    dislikes: tuple[str, ...]
    offsets: np.ndarray  # [users + 1]
    events: Events
    moments: np.ndarray  # [events], their order across users
    timed: bool
    wanted: np.ndarray  # [events], whether it is worth predicting
    disliked: np.ndarray  # [events]
    counted: np.ndarray  # [events], whether it is neither a dislike nor of an action that is ignored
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
        parent: Settings | None = None,
    ) -> Dataset:
        """With a `parent`, the actions mean what they mean to that version."""
        actions = tuple(log.action_names[:MAX_ACTIONS])
        settings = parent or Settings(
            actions=actions, dislikes=tuple(x for x in actions if x in log.dislikes)
        )
        actions, dislikes = settings.actions, settings.dislikes
        predicted = _predicted(actions, dislikes, options.target_actions)
        numbers = np.array([NO_ACTION, *(action_number(settings, name) for name in log.action_names)])[
            log.actions
        ]
        disliked = dislike_mask(settings)[numbers]
        counted, numbers = ~disliked & (numbers != UNKNOWN), numbers.clip(NO_ACTION)
        outcomes = np.array([predicted.index(a) if a in predicted else -1 for a in ("", *actions)])[numbers]
        catalogue = Items.of(log.item_ids, items, "features" not in options.without, describer)
        catalogue.listed[log.items[~counted]] = (
            True  # or one with no other event would not be in the catalogue
        )
        use_times = log.timed and "time" not in options.without
        times = np.floor(log.moments).astype(np.int64) if use_times else np.full(len(numbers), NO_TIME)
        return Dataset(
            catalogue,
            actions=actions,
            predicted=predicted,
            dislikes=dislikes,
            offsets=log.offsets,
            events=Events(log.items.astype(np.int64), numbers, times),
            moments=log.moments,
            timed=log.timed,
            wanted=counted & (outcomes >= 0) if options.target_actions else counted,
            disliked=disliked,
            counted=counted,
            outcomes=outcomes,
            context=log.context,
            user_keys=np.array(list(map(user_key, log.user_ids if users else ())), np.int64),
            user_file=users,
        )

    def before(self, ends: np.ndarray) -> np.ndarray:
        """The indices of the counted events before each user's end."""
        return self.between(self.offsets[:-1], ends)[0]

    def between(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the counted events in these ranges, end to end, and the ranges' offsets."""
        first, last = self.counted_events.searchsorted(starts), self.counted_events.searchsorted(ends)
        return self.counted_events[spans(first, last - first)], offsets_of(last - first)

    @cached_property
    def counted_events(self) -> np.ndarray:
        return np.flatnonzero(self.counted)

    def ends_before(self, moment: float) -> np.ndarray:
        """Each user's end, such that only earlier events are before it."""
        earlier = np.append(0, np.cumsum(self.moments < moment))
        return self.offsets[:-1] + np.diff(earlier[self.offsets])

    def in_time_order(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items and the moments of those of these events that live counts would take."""
        events = events[self.wanted[events]]
        events = events[self.moments[events].argsort(kind="stable")]
        items, moments = self.events.items[events], self.moments[events].astype(np.float64)
        users = FIRST_USER_KEY + self.owners(events)
        allowed = allowed_events(
            empty_quota(), users, items, self.events.actions[events], moments, np.ones(len(items), bool)
        )
        return items[allowed], moments[allowed]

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
            dislikes=self.dislikes,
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
            self.counted,
            *(column.codes for column in self.context.values()),
        ]


def _predicted(
    actions: tuple[str, ...], dislikes: tuple[str, ...], asked: tuple[str, ...]
) -> tuple[str, ...]:
    names = set(map(action_name, asked))
    if missing := sorted(names.difference(actions)):
        present = ", ".join(actions) or "no action column; name one with --action-col"
        raise InputError(f"--target-actions: the log has no action {missing[0]!r}; it has {present}")
    return tuple(sorted(names or actions)) if len(actions) > len(dislikes) else ()
