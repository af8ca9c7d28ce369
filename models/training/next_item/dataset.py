"""A log and an item file, joined into one catalogue."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....kernels.jagged import offsets_of
from ...catalogue.vocabulary import UNKNOWN, Vocabulary
from ...errors import InputError
from ...events import MAX_ACTIONS, NO_ACTION, NO_TIME, action_name
from ...logs.event_log import EventLog, ItemFile
from ...networks.history import Events, positions_in
from ...networks.network import Settings
from ...strings import Strings
from ..options import TrainOptions

MAX_TAGS = 20_000
_RARE_REPEATS = 0.01


class Tags(NamedTuple):
    """Each item's feature values, as a jagged array."""

    values: np.ndarray
    offsets: np.ndarray

    def take(self, rows: np.ndarray) -> Tags:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return Tags(self.values[spans(self.offsets[rows], lengths)], offsets_of(lengths))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of several ranges, end to end."""
    return np.repeat(starts, lengths) + positions_in(lengths)


@dataclass(frozen=True)
class Dataset:
    vocabulary: Vocabulary
    names: Strings | None
    listed: np.ndarray  # [items], whether the item file has it
    tags: Tags
    actions: tuple[str, ...]
    predicted: tuple[str, ...]
    offsets: np.ndarray  # [users + 1]
    events: Events
    moments: np.ndarray  # [events], their order across users
    timed: bool
    wanted: np.ndarray  # [events], whether it is worth predicting
    outcomes: np.ndarray  # [events], its action's index in `predicted`, or -1

    @staticmethod
    def of(log: EventLog, items: ItemFile | None, options: TrainOptions) -> Dataset:
        items = items or ItemFile([], None, np.empty((0, 2), np.int64))
        extra = sorted(set(items.ids).difference(log.item_ids))
        if items.ids and len(extra) == len(items.ids):
            raise InputError(
                f"the item file shares no id with the log: it has ids like {items.ids[0]!r}, "
                f"and the log has ids like {log.item_ids[0]!r}"
            )
        vocabulary = Vocabulary.of(log.item_ids + extra)
        rows, entries = vocabulary.rows(items.ids), np.full(len(vocabulary), UNKNOWN)
        entries[rows] = np.arange(len(rows))
        names = Strings.of(items.names[at] if at >= 0 else "" for at in entries) if items.names else None
        pairs = items.tags[:0] if "features" in options.without else items.tags

        actions = tuple(log.action_names[:MAX_ACTIONS])
        predicted = _predicted(actions, options.target_actions)
        numbers = np.where(log.actions <= MAX_ACTIONS, log.actions, NO_ACTION).astype(np.int64)
        outcomes = np.array([predicted.index(a) if a in predicted else -1 for a in ("", *actions)])[numbers]
        use_times = log.timed and "time" not in options.without
        times = np.floor(log.moments).astype(np.int64) if use_times else np.full(len(numbers), NO_TIME)
        return Dataset(
            vocabulary,
            names,
            listed=entries != UNKNOWN,
            tags=_tags(rows[pairs[:, 0]], pairs[:, 1], len(vocabulary)),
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
        pairs = self.owners(visible) * len(self.vocabulary) + self.events.items[visible]
        repeats = np.ones(len(pairs), bool)
        repeats[np.unique(pairs, return_index=True)[1]] = False
        return Settings(
            options.arch,
            max_history=options.max_history,
            actions=self.actions,
            predicted=self.predicted,
            exclude_seen=bool(repeats[self.wanted[visible]].mean() < _RARE_REPEATS),
        )

    def fingerprint(self, options: TrainOptions) -> str:
        digest = hashlib.sha256(repr(options).encode())
        for array in self.vocabulary.ids.data, *self.tags, self.offsets, *self.events, self.moments:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def _predicted(actions: tuple[str, ...], asked: tuple[str, ...]) -> tuple[str, ...]:
    names = set(map(action_name, asked))
    if missing := sorted(names.difference(actions)):
        present = ", ".join(actions) or "no action column; name one with --action-col"
        raise InputError(f"--target-actions: the log has no action {missing[0]!r}; it has {present}")
    return tuple(sorted(names or actions))


def _tags(rows: np.ndarray, tags: np.ndarray, items: int) -> Tags:
    """Tags are renumbered by frequency, and the rarest dropped."""
    numbers = np.argsort(np.argsort(-np.bincount(tags), kind="stable"))[tags]
    rows, numbers = rows[numbers < MAX_TAGS], numbers[numbers < MAX_TAGS]
    return Tags(numbers[np.lexsort([numbers, rows])], offsets_of(np.bincount(rows, minlength=items)))
