"""Applying stored items to a version's catalogue."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..requests.items import Record, merged
from ..strings import Strings
from .columns import Column
from .growing import Growing, GrowingStrings
from .listing import GONE, HIDDEN, SHOWN, Attributes, Listing, trained_records
from .vocabulary import UNKNOWN, Vocabulary, subset

_SPARE_RECORDS = 10_000


class Edit(NamedTuple):
    listing: Listing
    rows: np.ndarray  # those that changed,
    records: list[Record]  # and what they say now


class Editor:
    """Makes each listing from the last. One thread at a time may use it."""

    def __init__(self, vocabulary: Vocabulary, names: Strings | None, attributes: Attributes | None) -> None:
        self._trained, self._names, self._attributes = len(vocabulary), names, attributes
        self._listing = self.first = Listing.of(vocabulary, names, attributes)
        self._ids = GrowingStrings(vocabulary.ids)
        self._stored: dict[str, str | None] = {}

    def records(self, rows: np.ndarray, stored: Sequence[str | None]) -> list[Record]:
        """What the version says of these rows, with what is stored for each on top."""
        trained = (rows != UNKNOWN) & (rows < self._trained)
        said = iter(trained_records(self._names, self._attributes, rows[trained]))
        changes = json.loads(f"[{','.join(text or '{}' for text in stored)}]")
        records = [
            merged(next(said) if x else {}, change) for x, change in zip(trained, changes, strict=True)
        ]
        for record in records:
            record["attributes"] = {name: x for name, x in record["attributes"].items() if x is not None}
        return records

    def apply(self, changes: Mapping[str, str | None]) -> Edit:
        """By id, the JSON of the Record that is now stored for it, or None."""
        changes = {id: text for id, text in changes.items() if self._stored.get(id) != text}
        if not changes:
            return Edit(self._listing, np.empty(0, np.int64), [])
        listing = self._listing if self._listing.records is not None else self._begin(self._listing)
        ids, texts = Strings.of(changes), list(changes.values())
        vocabulary, rows = listing.vocabulary, listing.vocabulary.find(ids)
        if len(new := np.flatnonzero(rows == UNKNOWN)):
            rows[new] = len(vocabulary) + np.arange(len(new))
            vocabulary = vocabulary.grown_to(self._ids.add(subset(ids, new)))
        records = self.records(rows, texts)

        assert listing.records is not None and listing.states is not None
        places = np.append(listing.records, np.full(len(new), UNKNOWN))
        states = np.append(listing.states, np.full(len(new), SHOWN, np.uint8))
        before, places[rows] = places[rows], len(listing.names) + np.arange(len(rows))
        states[rows] = [HIDDEN if record.get("hidden") else SHOWN for record in records]
        states[rows[(rows >= self._trained) & np.array([text is None for text in texts])]] = GONE
        columns, holders = self._add_attributes(listing, records, before[before != UNKNOWN])
        names = self._growing_names.add(Strings.of(record.get("name", "") for record in records))
        self._listing = Listing(vocabulary, names, columns, holders, places, states)
        if len(names) > 2 * len(vocabulary) + _SPARE_RECORDS:
            self._listing = self._begin(_without_old_records(self._listing))

        self._stored |= changes
        return Edit(self._listing, rows, records)

    def _begin(self, listing: Listing) -> Listing:
        """Start the growing copies of a listing that has not been edited yet."""
        names = listing.names or Strings.of([""] * len(listing))
        self._growing_names = GrowingStrings(names)
        self._growing = {name: list(map(Growing, column)) for name, column in listing.columns.items()}
        states = np.full(len(listing) + 1, SHOWN, np.uint8) if listing.states is None else listing.states
        return replace(
            listing, names=names, records=np.append(np.arange(len(listing)), UNKNOWN), states=states
        )

    def _add_attributes(
        self, listing: Listing, records: list[Record], replaced: np.ndarray
    ) -> tuple[dict[str, Column], dict[str, int]]:
        columns, holders = {}, {}
        for name in dict.fromkeys(
            [*listing.columns, *(x for record in records for x in record["attributes"])]
        ):
            old = listing.columns.get(name) or Column.empty(len(listing.names))
            more = Column.of(record["attributes"].get(name) for record in records)
            gained, lost = np.count_nonzero(np.diff(more.offsets)), np.count_nonzero(old.sizes(replaced))
            offsets, keys, numbers = self._growing.setdefault(name, list(map(Growing, old)))
            if count := listing.holders.get(name, 0) + gained - lost:
                ends = offsets.add(more.offsets[1:] + len(keys))
                columns[name], holders[name] = (
                    Column(ends, keys.add(more.keys), numbers.add(more.numbers)),
                    count,
                )
            else:
                del self._growing[name]
        return columns, holders


def _without_old_records(listing: Listing) -> Listing:
    kept = listing.records_of(np.arange(len(listing)))
    columns = {name: column.take(kept) for name, column in listing.columns.items()}
    return replace(listing, names=subset(listing.names, kept), columns=columns, records=None)
