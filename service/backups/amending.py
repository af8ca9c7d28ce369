"""Amending a backup's rows with what its store has decided since: erasures, pins and retention."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...models.feed import ANONYMOUS, is_erased, user_key
from ...models.stores.pins import settings_after_restore
from ...models.stores.records import erasure_text, moment_of
from .archive import POSITION, Batch, Decisions

Row = Sequence[Any]  # with the columns that `archive.TABLES` gives its kind


class Amender:
    def __init__(self, present: Decisions, backed_up: Decisions, began: float) -> None:
        self._settings = settings_after_restore(backed_up.settings, present.settings)
        self.later_erasures = {
            key: moment for key, moment in present.erasures.items() if moment > backed_up.erasures.get(key, 0)
        }
        # An erasure after the backup began covers all that the backup has of its user, however it is dated.
        self._reaches = {key: math.inf if at >= began else at for key, at in self.later_erasures.items()}
        self._dropped_slates = set[tuple[str, str]]()
        self._position = 0  # the last of the backup's feed

    def amended(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        amenders = {
            "events": self._events,
            "impressions": self._impressions,
            "labels": self._labels,
            "users": self._of_kept_users,
            "merges": self._merges,
            "feed": self._feed,
            "erasures": self._erasures,
            POSITION: self._make_room,
        }
        yield Batch("settings", list(self._settings.items()))
        for kind, rows in batches:
            if kind != "settings":
                yield Batch(kind, list(amenders.get(kind, iter)(rows)))
        # At the end of the feed, so that they also reach the counts in the backup's checkpoints.
        later = list(enumerate(self.later_erasures.items(), self._position + 1))
        yield Batch("feed", [(at, time.time(), ANONYMOUS, erasure_text(*erasure)) for at, erasure in later])
        yield Batch("erasures", [(at, *erasure) for at, erasure in later])

    def _make_room(self, rows: Sequence[Row]) -> Iterator[Row]:
        ((self._position,),) = rows
        yield (self._position + len(self.later_erasures),)

    def _events(self, rows: Sequence[Row]) -> Iterator[Row]:
        for row in rows:
            _, user, _, _, moment, *_ = row
            if not is_erased(self._reaches, user, moment):
                yield row

    def _impressions(self, rows: Sequence[Row]) -> Iterator[Row]:
        for row in rows:
            _, id, user, _, _, moment, *_ = row
            if is_erased(self._reaches, user, moment):
                self._dropped_slates.add((user, id))
            else:
                yield row

    def _labels(self, rows: Sequence[Row]) -> Iterator[Row]:
        """The labels that survive the erasures. In a backup, they come after their impressions."""
        for row in rows:
            user, id, _, waiting_since = row
            waited_before = waiting_since is not None and is_erased(self._reaches, user, waiting_since)
            if not (waited_before or (user, id) in self._dropped_slates):
                yield row

    def _of_kept_users(self, rows: Sequence[Row]) -> Iterator[Row]:
        return (row for row in rows if user_key(row[0]) not in self._reaches)

    def _merges(self, rows: Sequence[Row]) -> Iterator[Row]:
        return (row for row in rows if self._reaches.keys().isdisjoint(map(user_key, row)))

    def _feed(self, rows: Sequence[Row]) -> Iterator[Row]:
        for position, arrived, key, fact in rows:
            erased = key in self._reaches and moment_of(fact) <= self._reaches[key]
            yield position, arrived, ANONYMOUS if erased else key, fact

    def _erasures(self, rows: Sequence[Row]) -> Iterator[Row]:
        return ((position, key, moment) for position, key, moment in rows if key not in self.later_erasures)
