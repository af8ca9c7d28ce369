"""A log's rows in the scratch database, whatever files they came from."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..events import NO_ACTION, action_name
from .columns import Roles, choose_columns, header_words
from .options import LogOptions, Source
from .source import Database, blaming, literal


class Rows:
    """Makes the view `events`: the rows that have a user and an item, with a text column for each role.

    An event is known by its place in that view, and every array here has an entry for each event.
    """

    def __init__(self, database: Database, parts: Sequence[Source], options: LogOptions) -> None:
        self.database, self._parts, self._starts = database, parts, [0]
        self.roles: Roles = {}
        for part in parts:
            with blaming(part):
                found = self._append(part, options)
                if self.roles and (self.roles["time"] is None) != (found["time"] is None):
                    raise InputError(f"of this file and {parts[0]}, only one has a time column")
            self.roles = self.roles or found
            self._starts += database.values("SELECT count(*) FROM rows")
        whole = "user NOTNULL" if options.shown_col else "user NOTNULL AND item NOTNULL"
        database.run(f"CREATE VIEW events AS SELECT rowid AS row, * FROM rows WHERE {whole}")
        self.count: int = database.values("SELECT count(*) FROM events")[0]
        self.skipped: int = self._starts[-1] - self.count

    def quote(self, role: str, event: int) -> str:
        """An event's cell, for a message."""
        (text,) = self.database.values(f'SELECT "{role}" FROM events LIMIT 1 OFFSET {event}')
        return "empty" if text is None else repr(text[:60])

    def place(self, event: int) -> str:
        (row,) = self.database.values(f"SELECT row FROM events LIMIT 1 OFFSET {event}")
        part = bisect_right(self._starts, row) - 1
        file = f" of {self._parts[part]}" if self._parts[1:] else ""
        return f"data row {row - self._starts[part] + 1}{file}"

    def number(self, role: str, table: str = "events") -> tuple[list[str], np.ndarray]:
        """A role's distinct values in order, with "" for a missing one, and each row's index among them."""
        database, value = self.database, f"coalesce({role}, '')"
        database.run(f"CREATE TYPE {role}s AS ENUM (SELECT DISTINCT {value} FROM {table} ORDER BY ALL)")
        distinct = f"SELECT unnest(enum_range(NULL::{role}s))"
        if role in ("user", "item"):
            database.check_ids(distinct)
        (codes,) = database.arrays(f"SELECT enum_code({value}::{role}s)::INT FROM {table}")
        return database.values(distinct), codes

    def actions(self) -> tuple[list[str], np.ndarray]:
        """The actions' names, the most frequent first, and each event's action, numbered from 1."""
        spellings, codes = self.number("action")
        names, keys = list(map(_action_name, spellings)), list(map(action_key, spellings))
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for key, name, count in zip(keys, names, np.bincount(codes).tolist(), strict=True):
            counts[key][name] += count
        ranked = sorted(filter(None, counts), key=lambda key: (-counts[key].total(), key))
        numbers = {key: number for number, key in enumerate(ranked, 1)}
        actions = np.array([numbers.get(key, NO_ACTION) for key in keys], np.int32)[codes]
        return [counts[key].most_common(1)[0][0] for key in ranked], actions

    def in_time_order(self, moments: np.ndarray) -> np.ndarray:
        """The events by time, then by the column that orders ties, then in file order."""
        value = "try_cast(tie AS DOUBLE), try_cast(tie AS TIME), tie"
        ranks = f"SELECT dense_rank() OVER (ORDER BY {value}) FROM events ORDER BY row"
        return np.lexsort([*(self.database.arrays(ranks) if self.roles["tie"] else []), moments])

    def _append(self, part: Source, options: LogOptions) -> Roles:
        database = self.database
        database.open(part, options.text, header_words(options), options.query)

        def sample(column: str) -> list[str]:
            return list(
                filter(None, database.values(f"SELECT {database.cell(column)} FROM source LIMIT 100"))
            )

        roles = choose_columns(database.columns, options, sample)
        cells = {role: database.cell(column) for role, column in roles.items()}
        if options.shown_col:
            cells |= {f"{role}_list": database.list_cell(roles[role]) for role in ("shown", "clicked")}
        # Files that were joined end to end repeat their header.
        item = "shown" if options.shown_col else "item"
        names = f"({literal(roles['user'])}, {literal(roles[item])})"
        selection = ", ".join(f'{cell} AS "{role}"' for role, cell in cells.items())
        database.run(f"""
            {"INSERT INTO rows" if self.roles else "CREATE TABLE rows AS"}
            SELECT {selection} FROM source WHERE ({cells["user"]}, {cells[item]}) IS DISTINCT FROM {names}
        """)
        database.check_rows()
        return roles


def _action_name(spelling: str) -> str:
    return action_name(re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", spelling))


def action_key(spelling: str) -> str:
    """The same for "Cart" and "cart.", which are one action."""
    return unicodedata.normalize("NFKC", _action_name(spelling)).casefold().rstrip(".")
