"""A log's rows in the scratch database, whatever files they came from."""

from bisect import bisect_right
from collections import Counter, defaultdict
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..events import NO_ACTION, action_key, spell_action
from ..feed import NO_USER
from .columns import PLACE_COLUMN, Roles, choose_columns, header_words, outcome_columns, quantity_column
from .database import Database, literal
from .dislikes import RETURN, asked_dislikes
from .options import LogOptions, Source
from .source import View, blaming, open_each
from .values.ids import MISSING, tidy_ids, words_for_no_id

_IDS = ("user", "item", "slate")
_SORTED_AT_ONCE = 1 << 16


class Rows:
    """Makes the view `events`: the rows that have a user and an item, with a text column for each role.

    An event is known by its place in that view, and every array here has an entry for each event.
    """

    def __init__(self, database: Database, source: Source, options: LogOptions) -> None:
        self.database, self.options = database, options
        self.warnings: dict[str, str] = {}
        self.doubts: list[str] = []  # each has two readings, so training stops
        self.roles: Roles = {}
        self.unused: dict[str, list[str]] = {}  # the first part's other columns, with their first values
        self.spares: dict[str, str] = {}  # those of them that may be outcomes, under their names in the view
        self._views: list[View] = []
        self._starts = [0]
        self._quantity: str | None = None  # the column that tells returns
        for view in open_each(database, source, options.text, header_words(options), options):
            with blaming(view.source):
                self._append(view)
        self.exact = any(view.exact for view in self._views)
        self.european = self._views[0].european
        self.use("SELECT rowid AS row, rowid AS origin, * FROM rows WHERE NOT is_header")

    def use(self, rows: str) -> None:
        """Takes the events from this query, in which `row` rises and `origin` is the row as it was read."""
        whole = "user NOTNULL" if self.options.shown_col else "user NOTNULL AND item NOTNULL"
        self.database.run(f"CREATE OR REPLACE VIEW events AS FROM ({rows}) WHERE {whole}")
        counts = self.database.arrays(f"SELECT count(*) FILTER ({whole}), count(*) AS rows FROM ({rows})")
        self.count, self.skipped = int(counts[0][0]), int(counts[1][0] - counts[0][0])

    def sample(self, role: str) -> list[str]:
        return self.database.values(f'SELECT "{role}" FROM (FROM events LIMIT 100) WHERE "{role}" NOTNULL')

    def quote(self, role: str, event: int) -> str:
        """An event's cell, for a message."""
        (text,) = self.database.values(f'SELECT "{role}" FROM events LIMIT 1 OFFSET {event}')
        return "empty" if text is None else repr(text[:60])

    def place(self, event: int) -> str:
        (row,) = self.database.values(f"SELECT origin FROM events LIMIT 1 OFFSET {event}")
        part = bisect_right(self._starts, row) - 1
        view = self._views[part]
        return view.place(row - self._starts[part]) + f" of {view.source}" * (len(self._views) > 1)

    def list_numbers(self) -> np.ndarray:
        """For each event, a number that it shares with the others of the list that it was unpacked from."""
        return self.database.arrays("SELECT origin - place FROM events")[0]

    def file_numbers(self) -> np.ndarray:
        """For each event, which of the log's files it came from."""
        (origins,) = self.database.arrays("SELECT origin FROM events")
        return np.searchsorted(self._starts, origins, "right")

    def number(self, role: str, table: str = "events") -> tuple[list[str], np.ndarray]:
        """A role's distinct values in order, with "" for a missing one, and each row's index among them."""
        database, value = self.database, f"coalesce({role}, '')"
        database.run(
            f"CREATE OR REPLACE TABLE codes AS SELECT DISTINCT {value} AS value FROM {table} ORDER BY 1"
        )
        # A join stays quick with millions of values, and can spill, but it gives the rows in any order.
        rows, found = database.arrays(
            f"SELECT row::UINTEGER, codes.rowid::INT FROM {table} JOIN codes ON {value} = codes.value"
        )
        codes = np.full(rows.max() + 1, -1, np.int32)
        codes[rows] = found
        values, codes = database.values("FROM codes"), codes[codes >= 0]
        return self._same_ids(values, codes) if role in _IDS else (values, codes)

    def actions(self) -> tuple[list[str], np.ndarray]:
        """The actions' names, the most frequent first, and each event's action, numbered from 1."""
        if not (self.roles["action"] or self._quantity):
            return [], np.full(self.count, NO_ACTION, np.int32)
        spellings, codes = self.number("action")
        names, keys = list(map(spell_action, spellings)), list(map(action_key, spellings))
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for key, name, count in zip(keys, names, np.bincount(codes).tolist(), strict=True):
            counts[key][name] += count
        ranked = sorted(filter(None, counts), key=lambda key: (-counts[key].total(), key))
        numbers = {key: number for number, key in enumerate(ranked, 1)}
        actions = np.array([numbers.get(key, NO_ACTION) for key in keys], np.int32)[codes]
        return [counts[key].most_common(1)[0][0] for key in ranked], actions

    @cached_property
    def tie_ranks(self) -> np.ndarray:
        """Each event's rank by the column that gives the order."""
        _, codes = self.number("tie")
        order = "try_cast(value AS DOUBLE), try_cast(value AS TIME), nullif(value, '')"
        ranks = f"SELECT dense_rank() OVER (ORDER BY {order}) FROM codes ORDER BY rowid"
        return self.database.arrays(ranks)[0][codes]

    def in_time_order(self, moments: np.ndarray, events: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How to sort events by time, then by the column that orders ties, then as they are given."""
        return np.lexsort(
            [self.tie_ranks[events], moments[events]] if self.roles["tie"] else [moments[events]]
        )

    def by_user(self, users: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events by user and then in time order, and the user of each."""
        order, users = _stable_sort(users)
        # A few users at a time fit the processor's cache, so the cost for each event does not grow.
        cuts = np.unique(np.searchsorted(users, users[::_SORTED_AT_ONCE]))
        for events, owners in zip(np.split(order, cuts[1:]), np.split(users, cuts[1:]), strict=True):
            by_time = self.in_time_order(moments, events)
            events[:] = events[by_time[_stable_sort(owners[by_time])[0]]]
        return order, users

    def _same_ids(self, ids: list[str], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
        tidied = tidy_ids(ids, self.options.ids or ("text" if self.exact else None))
        if tidied is ids:
            return ids, codes
        numbers = {id: number for number, id in enumerate(sorted(set(tidied)))}
        return list(numbers), np.array([numbers[id] for id in tidied], np.int32)[codes]

    def _append(self, view: View) -> None:
        # Another part is read like the first if it can be, whatever its own values suggest.
        alike = self._views and view.columns == self._views[0].columns
        roles = self.roles if alike else choose_columns(view, self.options)
        if not self._views:
            self.roles = roles
            self.unused = {
                column: view.sample(column) for column in view.columns if column not in roles.values()
            }
            outcomes = [] if self.options.impressions or view.exact else outcome_columns(self.unused)
            self.spares = {f"spare{index}": column for index, column in enumerate(outcomes)}
            if self.options.has_actions and _finds_returns(self.options):
                self._quantity = quantity_column(self.unused)
        elif (self.roles["time"] is None) != (roles["time"] is None):
            raise InputError(f"of this file and {self._views[0].source}, only one has a time column")
        no_id, spares = words_for_no_id(self.options.ids), self.spares.items()
        cells = {role: view.cell(name, no_id if role in _IDS else MISSING) for role, name in roles.items()}
        cells |= {spare: view.cell(name if name in view.columns else None) for spare, name in spares}
        if listed := cells.pop("list", None):
            cells["item"] = f"coalesce({cells['item']}, {listed})"
        if self.options.anonymous or (view.exact and self.options.impressions):
            cells["user"] = f"coalesce({cells['user']}, {literal(NO_USER)})"
        if self._quantity in view.columns:
            is_negative = rf"regexp_matches({view.cell(self._quantity)}, '^-[0.,]*[1-9]')"
            cells["action"] = f"if({is_negative}, {literal(RETURN)}, {cells['action']})"
        # Files that were joined end to end repeat their header.
        named = filter(roles.get, ("user", "shown" if self.options.shown_col else "item"))
        header = " AND ".join(f'"{role}" IS NOT DISTINCT FROM {literal(roles[role])}' for role in named)
        selection = ", ".join(f'{cell} AS "{role}"' for role, cell in cells.items())
        # Only copies of a whole row are dropped unasked, and the price is that every column is read.
        unasked = not (self.options.duplicates or self.options.impressions)
        compared = "*COLUMNS(*)" if unasked and (roles["time"] or roles["tie"]) else "0"
        place = f"{view.cell(PLACE_COLUMN)}::INT - 1" if PLACE_COLUMN in view.columns else "0"
        self.database.run(f"""
            {"INSERT INTO rows" if self._views else "CREATE TABLE rows AS"}
            SELECT *, {"false" if view.exact else header} AS is_header
            FROM (SELECT {selection}, hash({compared}) AS fingerprint, {place} AS place FROM source)
        """)
        view.check_rows()
        self._views.append(view)
        self._starts += self.database.values("SELECT count(*) FROM rows")


def _finds_returns(options: LogOptions) -> bool:
    asked = asked_dislikes(options)
    return asked is None or RETURN in map(action_key, asked)


def _stable_sort(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order, and the codes in it. A plain sort with each one's place attached is far quicker."""
    keys = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes)))
    return keys & 0xFFFFFFFF, (keys >> 32).astype(np.int32)
