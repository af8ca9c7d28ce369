"""Stored impressions as a table with a row for each item shown, and the names that make it trainable."""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from ...models.events import MAX_ID_BYTES, context_value
from ...models.feed import user_key
from ...models.stores.records import as_json
from ...models.stores.store import Impression, Label, Store

DEFAULT_LABEL = "click"
_FIXED = {
    "impression_id": "VARCHAR",
    "user_id": "VARCHAR",
    "item_id": "VARCHAR",
    "timestamp": "DOUBLE",
    "position": "INTEGER",
    "model_version": "BIGINT",
}
# Ids that a log's reader would trim, take for missing or refuse, and those that look like our own marks.
_UNREADABLE = re.compile(r"^\s|\s$|[\x00-\x1f]|^(NA|NULL|\\N|\d[.,]\d+E\+\d+)$|~[0-9a-f]{16}")
_DIGEST, _SUFFIX_BYTES = re.compile("~[0-9a-f]{32}"), 17


class ImpressionTable:
    """The columns are known only after the last impression, so all of them wait in a scratch file."""

    def __init__(self) -> None:
        self._scratch = sqlite3.connect("")  # on disk, and gone when it is closed
        self._scratch.execute("CREATE TABLE slates (id TEXT, slate TEXT)")
        self.slates = self.rows = 0
        self.labels: dict[str, str] = {}  # by action, its column
        self.context: dict[str, str] = {}  # by key, its column
        self.values: dict[str, str] = {}  # likewise, of the actions that have amounts
        self.features: dict[str, str] = {}  # by name, its column
        self.search: dict[str, str] = {}  # its column, if any impression has one
        self.has_users = False
        self._categories: set[str] = set()  # among the features
        self.set_rows: Counter[str] = Counter()  # by action

    def close(self) -> None:
        self._scratch.close()

    def fill(
        self,
        slates: Iterable[tuple[Impression, list[Label]]],
        labels: Sequence[str],
        values: Sequence[str],
        context: Sequence[str],
    ) -> None:
        """The given names come first."""
        first, keys, unnamed = labels[0] if labels else DEFAULT_LABEL, set(), False
        with_amounts, features, searched = dict.fromkeys(values), dict[str, None](), False
        for impression, its_labels in slates:
            named = [(item, action or first, value or 0) for item, action, value in its_labels]
            unnamed = unnamed or any(label.action is None for label in its_labels)
            with_amounts |= {
                x.action or first: None for x in its_labels if x.value is not None and x.action not in labels
            }
            for name, cells in (impression.features or {}).items():
                features[name] = None
                self._categories |= {name} if str in map(type, cells) else set()
            self.has_users, searched = (
                self.has_users or bool(impression.user),
                searched or bool(impression.search),
            )
            self._scratch.execute(
                "INSERT INTO slates VALUES (?, ?)", (impression.id, as_json((impression, named)))
            )
            self.slates, self.rows = self.slates + 1, self.rows + len(impression.items)
            self.set_rows.update(action for _, action in {(item, action) for item, action, _ in named})
            keys.update(impression.context)
        self._scratch.execute("CREATE INDEX ids ON slates (id)")
        found = sorted(
            self.set_rows.keys() - with_amounts.keys(), key=lambda action: (-self.set_rows[action], action)
        )
        taken = set(_FIXED)
        self.labels = _columns(
            [*labels, *([first] if unnamed or not (found or with_amounts) else []), *found], "label_", taken
        )
        self.context = _columns([*context, *sorted(keys)], "context_", taken)
        self.values = _columns(list(with_amounts), "label_", taken)
        self.features = _columns(list(features), "feature_", taken)
        self.search = _columns(["search"] * searched, "query_", taken)

    def types(self) -> dict[str, str]:
        texts = dict.fromkeys([*self.context.values(), *self.search.values()], "VARCHAR")
        features = {
            x: "VARCHAR" if name in self._categories else "DOUBLE" for name, x in self.features.items()
        }
        outcomes = dict.fromkeys(self.labels.values(), "TINYINT") | dict.fromkeys(
            self.values.values(), "DOUBLE"
        )
        return _FIXED | texts | features | outcomes

    def cells(self) -> Iterator[tuple[Any, ...]]:
        is_shared = "EXISTS (SELECT 1 FROM slates AS other WHERE id = slates.id AND rowid != slates.rowid)"
        for text, shared in self._scratch.execute(f"SELECT slate, {is_shared} FROM slates ORDER BY rowid"):
            (id, user, items, context, moment, version, search, features), named = json.loads(text)
            id = _exported_id(id, user, shared)
            texts = [context.get(key) for key in self.context] + [search] * len(self.search)
            lists = [
                self._feature_cells(name, (features or {}).get(name) or [None] * len(items))
                for name in self.features
            ]
            amounts = defaultdict[str, dict[str, float]](dict)  # by item and action
            for item, action, value in named:
                amounts[item][action] = amounts[item].get(action, 0) + value
            for at, item in enumerate(items):
                own = amounts.pop(item, {})  # a label counts once, if the item was shown twice
                outcomes = [int(action in own) for action in self.labels] + [
                    own.get(name, 0) for name in self.values
                ]
                yield (
                    id,
                    user,
                    item,
                    moment,
                    at + 1,
                    version,
                    *texts,
                    *(cells[at] for cells in lists),
                    *outcomes,
                )

    def _feature_cells(self, name: str, values: list[Any]) -> list[Any]:
        spell = context_value if name in self._categories else float
        return [None if value is None else spell(value) for value in values]


class StoredIds:
    """Finds the impression id that an exported one stands for."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __call__(self, id: str, user: str) -> str:
        if _DIGEST.fullmatch(id):
            return self._digested.get(id, id)
        return id.removesuffix(_suffix(user)) if "~" in id[1:] else id

    @cached_property
    def _digested(self) -> dict[str, str]:
        stored = (impression for impression, _ in self._store.impressions())
        return {_digest(one.id, one.user): one.id for one in stored if _is_fragile(one.id)}


def label_stem(name: str) -> str:
    """What an action and its column have in common, however the column was renamed."""
    return re.sub("^(label_)+", "", _writable(name))


def _exported_id(id: str, user: str, shared: bool) -> str:
    """A slate may not have two users."""
    if _UNREADABLE.search(id) or (shared and _is_fragile(id)):
        return _digest(id, user)
    return id + _suffix(user) if shared else id


def _is_fragile(id: str) -> bool:
    """Whether it might not be read back with a suffix."""
    return bool(_UNREADABLE.search(id)) or len(id.encode()) + _SUFFIX_BYTES > MAX_ID_BYTES


def _digest(id: str, user: str) -> str:
    return "~" + blake2b(as_json((user, id)).encode(), digest_size=16).hexdigest()


def _suffix(user: str) -> str:
    return f"~{user_key(user):016x}"


def _writable(name: str) -> str:
    """Flags list their columns with commas, and a spreadsheet would run `=a` as a formula."""
    return re.sub(r"[,\x00-\x1f]|^\s*[=+@]|^\s*-(?![\d.]+$)", "_", name).strip() or "_"


def _columns(names: Sequence[str], prefix: str, taken: set[str]) -> dict[str, str]:
    """A column for each name, which is added to `taken`. DuckDB ignores case, so case tells none apart."""
    columns = {name: _writable(name) for name in names}
    wanted = {column.lower() for column in columns.values()}
    for name, column in columns.items():
        while column.lower() in taken or (column != columns[name] and column.lower() in wanted):
            column = prefix + column
        columns[name] = column
        taken.add(column.lower())
    return columns
