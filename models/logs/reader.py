"""Reading an event log."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from contextlib import closing

import numpy as np

from ..errors import InputError
from ..events import NO_ACTION, action_name
from .columns import USUAL_NAMES, listing, looks_like_time, named_column, plain, usual_column
from .event_log import EventLog
from .options import LogOptions, Source
from .source import Database, blaming, literal, parts_of
from .times import read_times

Roles = dict[str, str | None]


def read_log(source: Source, options: LogOptions | None = None) -> EventLog:
    """A table, one file, or all that match a glob, in the order of their names."""
    options, files = options or LogOptions(), parts_of(source)
    with closing(Database()) as database:
        database.run("CREATE TABLE rows (user TEXT, item TEXT, time TEXT, tie TEXT, action TEXT)")
        roles, starts = {}, [0]
        for file in files:
            with blaming(file):
                found = _append(database, file, options)
                if roles and (roles["time"] is None) != (found["time"] is None):
                    raise InputError(f"of this file and {files[0]}, only one has a time column")
            roles = roles or found
            starts += database.values("SELECT count(*) FROM rows")
        database.run(
            "CREATE VIEW events AS SELECT rowid AS row, * FROM rows WHERE user NOTNULL AND item NOTNULL"
        )

        def place(event: int) -> str:
            (row,) = database.values(f"SELECT row FROM events LIMIT 1 OFFSET {event}")
            index = bisect_right(starts, row) - 1
            return f"data row {row - starts[index] + 1}" + (f" of {files[index]}" if files[1:] else "")

        with blaming(source):
            (count,) = database.values("SELECT count(*) FROM events")
            if not count:
                raise InputError(f"none of its {starts[-1]:,} rows has both a user and an item")
            (timed,) = database.values("SELECT count(time) > 0 FROM events")
            roles = roles if timed else roles | {"time": None}
            moments = read_times(database, options.time_format, place) if timed else np.arange(float(count))
            return _index(database, roles, moments, skipped_rows=starts[-1] - count)


def _append(database: Database, file: Source, options: LogOptions) -> Roles:
    flags = options.user_col, options.item_col, options.action_col, *(options.time_col or "").split(",")
    words = frozenset().union(*USUAL_NAMES.values(), (plain(flag) for flag in flags if flag))
    database.open(file, options.text, words, options.query)
    roles = _choose_columns(database, options)
    user, item, *_ = cells = [database.cell(column) for column in roles.values()]
    # Files that were joined end to end repeat their header.
    header = f"({user}, {item}) IS NOT DISTINCT FROM ({literal(roles['user'])}, {literal(roles['item'])})"
    database.run(f"INSERT INTO rows SELECT {', '.join(cells)} FROM source WHERE NOT ({header})")
    database.check_rows()
    return roles


def _choose_columns(database: Database, options: LogOptions) -> Roles:
    columns, (time, _, tie) = database.columns, (options.time_col or "").partition(",")
    if options.time_col in columns:
        time, tie = options.time_col, ""
    given = {"user": options.user_col, "item": options.item_col, "time": time, "action": options.action_col}
    roles: Roles = dict.fromkeys(("user", "item", "time", "tie", "action"))
    for role, name in given.items():
        if name and not (name.lower() == "none" and role in ("time", "action")):
            roles[role] = named_column(name, f"--{role}-col", columns)
    if tie:
        roles["tie"] = named_column(tie, "--time-col", columns)
    for role, name in given.items():
        if not name:
            roles[role] = usual_column(role, [column for column in columns if column not in roles.values()])
    for role in "user", "item":
        if roles[role] is None:
            raise InputError(
                f"none of the columns {listing(columns)} is known as the {role}; name it with --{role}-col "
                "(--columns names those of a file with no header, and --query unpacks nested ones)"
            )
    if roles["user"] == roles["item"]:
        raise InputError(f"the column {roles['user']!r} cannot be both the user and the item")
    if roles["time"] is None and not time:
        for column in (column for column in columns if column not in roles.values()):
            sample = database.values(f"SELECT {database.cell(column)} FROM source LIMIT 100")
            if looks_like_time(column, list(filter(None, sample))):
                advice = f"use it with --time-col {literal(column)}, or take row order with --time-col none"
                raise InputError(f"the column {column!r} looks like a time; {advice}")
    return roles


def _index(database: Database, roles: Roles, moments: np.ndarray, skipped_rows: int) -> EventLog:
    user_ids, users = _number(database, "user")
    item_ids, items = _number(database, "item")
    action_names, actions = _actions(database)
    keys = [_tie_ranks(database)] if roles["tie"] else []
    by_time = np.lexsort([*keys, moments])
    # A plain sort of each user with the event's place attached is stable too, and far quicker.
    order = by_time[np.sort(users[by_time].astype(np.int64) << 32 | np.arange(len(users))) & 0xFFFFFFFF]
    offsets = np.concatenate([[0], np.bincount(users).cumsum()])
    events = items[order], actions[order], moments[order]
    return EventLog(user_ids, item_ids, action_names, offsets, *events, roles, skipped_rows)


def _number(database: Database, column: str) -> tuple[list[str], np.ndarray]:
    """A column's distinct values in order, and each event's index among them."""
    value = f"coalesce({column}, '')"
    database.run(f"CREATE TYPE {column}s AS ENUM (SELECT DISTINCT {value} FROM events ORDER BY ALL)")
    distinct = f"SELECT unnest(enum_range(NULL::{column}s))"
    if column in ("user", "item"):
        database.check_ids(distinct)
    (codes,) = database.arrays(f"SELECT enum_code({value}::{column}s)::INT FROM events")
    return database.values(distinct), codes


def _actions(database: Database) -> tuple[list[str], np.ndarray]:
    spellings, codes = _number(database, "action")
    names = [action_name(re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", spelling)) for spelling in spellings]
    # "Cart" and "cart." are one action, under its most frequent spelling.
    keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for key, name, count in zip(keys, names, np.bincount(codes).tolist(), strict=True):
        counts[key][name] += count
    ranked = sorted(filter(None, counts), key=lambda key: (-counts[key].total(), key))
    numbers = {key: number for number, key in enumerate(ranked, 1)}
    actions = np.array([numbers.get(key, NO_ACTION) for key in keys], np.int32)[codes]
    return [counts[key].most_common(1)[0][0] for key in ranked], actions


def _tie_ranks(database: Database) -> np.ndarray:
    value = "try_cast(tie AS DOUBLE), try_cast(tie AS TIME), tie"
    ranks = f"SELECT dense_rank() OVER (ORDER BY {value}) AS rank FROM events ORDER BY row"
    return database.arrays(ranks)[0]
