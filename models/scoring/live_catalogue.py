"""A version's catalogue while it serves: stored items on top of the trained ones, and vectors for the new."""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..attributes import key_and_number, scalars, spelling
from ..catalogue.describer import Describer, Descriptions, Tags
from ..catalogue.editor import Edit, Editor
from ..catalogue.listing import Listing
from ..catalogue.search import Found, Search
from ..catalogue.text import text_of
from ..catalogue.vocabulary import UNKNOWN, texts_at
from ..requests.items import Edits, Record, StoredItem, edited
from ..signals.counters.live import LiveCounters
from ..signals.newcomers import Learned, Newcomers
from ..signals.retriever import Blend
from ..strings import Strings
from .scorer import Scorer

_MOST_VALUES = 200
_EVENTS_TO_HALVE = 10  # after so many, a new item's vector is half what its description gives
# A learned head shares a pair's weight among several sources. Of a new item's pairs only one source knows.
_NEIGHBOURS_ALONE = Blend(weights=(1.0, 0.5, 0.0, 0.0))


class _Description(NamedTuple):
    tags: list[int]
    words: list[int]
    text: str


class LiveCatalogue:
    """`listing` is always whole, and a request keeps the one that it began with."""

    def __init__(
        self, editor: Editor, describer: Describer, scorer: Scorer, counters: LiveCounters | None
    ) -> None:
        self.listing, self.trained = editor.first, len(editor.first)
        retriever = scorer.stages.retriever
        blend = retriever.blend if scorer.stages.is_blend else _NEIGHBOURS_ALONE
        self.newcomers = Newcomers(retriever.popularity.counts, blend.boost)
        self._editor, self._describer, self._scorer, self._counters = editor, describer, scorer, counters
        self._descriptions: dict[int, _Description] = {}  # of each new row
        self._texts: dict[int, np.ndarray] = {}
        self._search = Search(editor.first, retriever.popularity.order)
        self._searched = self.listing, np.empty(0, np.int64)  # with the rows that are new or renamed
        self.stored: dict[str, StoredItem] = {}
        self._changing = threading.RLock()

    def edit(self, edits: Edits) -> int:
        """Apply edits in memory, as a store would. Returns how many items changed."""
        with self._changing:
            self.take(changed := edited(self.stored, edits))
        return len(changed)

    def take(self, stored: Mapping[str, StoredItem]) -> None:
        """Take in stored items. `stored` has, for each id, all that the store now holds of it."""
        with self._changing:
            edit = self._editor.apply({id: now.record for id, now in stored.items()})
            described, learned = self._describe(edit), self._learned(stored, edit.listing)
            if learned:
                self.newcomers.update(learned)
            # Before the listing changes, since a request may name a row as soon as the listing has it.
            if rows := [*{*described, *learned}]:
                self._write_vectors(rows)
            self._scorer.take_records(edit.rows, edit.records)
            if described and self._counters:
                self._counters.describe(edit.listing.vocabulary, described)
            self.listing = edit.listing
            self._note_names(edit)
            self.stored |= stored

    def new_among(self, ids: Sequence[str]) -> np.ndarray:
        """The places of those that were stored, and are not the version's."""
        listing = self.listing
        return np.flatnonzero(
            listing.find(Strings.of(ids)) >= self.trained if len(listing) > self.trained else ()
        )

    def record(self, item: str) -> Record | None:
        rows, stored = self.listing.find(Strings.of([item])), self.stored.get(item, StoredItem()).record
        if rows[0] == UNKNOWN:
            return None
        (record,) = self._editor.records(rows, [stored])
        named = {"name": record["name"]} if record.get("name") else {}
        return (
            {"item": item}
            | named
            | {"attributes": record["attributes"], "hidden": record.get("hidden", False)}
        )

    def search(self, text: str, limit: int) -> Found:
        """One thread at a time may call it."""
        return self._search(text, limit, *self._searched)

    def values_of(self, attribute: str) -> tuple[list[str], bool]:
        """The commonest, as filters spell them; and whether most are numbers or dates."""
        listing = self.listing
        if attribute not in listing.columns:
            return [], False
        column = listing.columns[attribute].take(listing.records_of(np.arange(len(listing))))
        keys, firsts, counts = np.unique(column.keys, return_index=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        holders = texts_at(
            listing.vocabulary.ids, column.offsets.searchsorted(firsts[commonest], "right") - 1
        )
        records = filter(None, map(self.record, set(holders)))
        spellings = {
            key_and_number(x)[0]: spelling(x)
            for one in records
            for x in scalars(one["attributes"].get(attribute))
        }
        values = [spellings[key] for key in keys[commonest].tolist() if key in spellings]
        return values, bool(2 * np.isfinite(column.numbers).sum() > len(column.numbers))

    def _describe(self, edit: Edit) -> dict[int, list[int]]:
        """Returns the tags of the new rows whose description has changed."""
        describer, changed = self._describer, {}
        for row, record in zip(edit.rows.tolist(), edit.records, strict=True):
            if row >= self.trained:
                name, attributes = record.get("name", ""), record["attributes"]
                text = text_of(name, attributes) if describer.text else ""
                own = _Description(describer.tags_of(attributes), describer.words_of(name), text)
                if self._descriptions.get(row) != own:
                    self._descriptions[row], changed[row] = own, own.tags
        if describer.text and changed:
            texts = describer.text.embed([self._descriptions[row].text for row in changed])
            self._texts.update(zip(changed, texts, strict=True))
        return changed

    def _learned(self, stored: Mapping[str, StoredItem], listing: Listing) -> dict[int, Learned]:
        """What the store has newly learned of new items, by row. Live counters learn that for themselves."""
        found = {}
        for id, now in () if self._counters else stored.items():
            if now.learned != self.stored.get(id, StoredItem()).learned:
                events, sources = json.loads(now.learned or "[0,{}]")
                row, *rows = listing.vocabulary.rows([id, *sources]).tolist()
                known = {
                    at: x for at, x in zip(rows, sources.values(), strict=True) if 0 <= at < self.trained
                }
                found |= {row: Learned(events, known)} if row >= self.trained else {}
        return found

    def _write_vectors(self, rows: list[int]) -> None:
        """With each event, a vector moves from its description towards the items that came before it."""
        scorer, (tags, words, _) = self._scorer, zip(*map(self._descriptions.__getitem__, rows), strict=True)
        texts = np.array([self._texts[row] for row in rows]) if self._describer.text else None
        vectors = self._describer.describe(described := Descriptions(Tags.of(tags), Tags.of(words), texts))
        for vector, learned in zip(vectors, map(self.newcomers.learned.get, rows), strict=True):
            if learned and learned.sources:
                before = scorer.table.read(np.array([*learned.sources])).cpu().numpy()
                usual = np.average(before, 0, [*learned.sources.values()])
                vector += learned.events / (learned.events + _EVENTS_TO_HALVE) * (usual - vector)
        scorer.add_rows(np.array(rows), vectors, described, self._describer.rarities)

    def _note_names(self, edit: Edit) -> None:
        before, renamed = self._searched
        names = [record.get("name") or None for record in edit.records]
        known = before.names_of(np.where(edit.rows < len(before), edit.rows, UNKNOWN))
        changed = (edit.rows >= len(before)) | (np.array(names, object) != np.array(known, object))
        self._searched = edit.listing, np.union1d(renamed, edit.rows[changed]) if changed.any() else renamed
