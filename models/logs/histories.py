"""Logs in which a row holds a list of items, unpacked to a row for each event."""

import re
import shlex

from ..errors import InputError
from ..times import readings
from .columns import LIST_NAMES, plain
from .database import literal
from .rows import Rows
from .values.ids import present, words_for_no_id
from .values.lists import are_bracketed, are_codes, bare_separator, is_broken, separators_in, split_at

_BESIDE_ITEMS = re.compile(
    r"time|tie|action|position|(label|value|features|spare)\d+"
)  # each may be a list of equal length
_HEAD = "(FROM events LIMIT 100)"


def unpack_lists(rows: Rows) -> None:
    if not _holds_lists(rows):
        return
    database, given = rows.database, rows.options.list_sep
    require_lists(rows, "item")
    separators = given and "".join(f"\\x{{{ord(letter):x}}}" for letter in given)

    def as_list(role: str, table: str) -> str:
        return split_at(f'"{role}"', separators or separators_in(database, f'"{role}"', table))

    def is_parallel(role: str) -> bool:
        """A row's one time or action may hold a separator too, as in `Jan 31, 2026`."""
        if not (sample := rows.sample(role)) or are_bracketed(sample):
            return bool(sample)
        if role == "time" and all(readings(one) and not one.replace(" ", "").isdecimal() for one in sample):
            return False
        same = f"len({as_list(role, _HEAD)}) = len({as_list('item', _HEAD)})"
        return database.values(f"SELECT avg(({same})::INT) > 0.9 FROM {_HEAD}")[0]

    beside = [role for role in filter(_BESIDE_ITEMS.fullmatch, rows.roles | rows.spares) if is_parallel(role)]
    lists = [f"list_filter({as_list('item', 'events')}, lambda x: x IS DISTINCT FROM '') AS item"]
    lists += [f'coalesce({as_list(role, "events")}, []) AS "{role}"' for role in beside]
    database.run(f"CREATE TABLE packed AS SELECT * REPLACE ({', '.join(lists)}) FROM events")
    for role in filter(rows.roles.get, beside):
        items, others = database.arrays(f'SELECT len(item), len("{role}") FROM packed')
        if (differ := (items != others) & (items > 0)).any():
            event = int(differ.argmax())
            raise InputError(
                f"{rows.place(event)}: the list {rows.roles['item']!r} has {items[event]:,} entries, "
                f"and {rows.roles[role]!r} has {others[event]:,}"
            )
    unnested = ", ".join(f'unnest("{role}"[:len(item)]) AS "{role}"' for role in ("item", *beside))
    tidied = [f"{present('item', words_for_no_id(rows.options.ids))} AS item"]
    tidied += [f"{present(cell)} AS {cell}" for cell in map('"{}"'.format, beside)]
    database.run(f"""
        CREATE TABLE unpacked AS SELECT * REPLACE ({", ".join(tidied)})
        FROM (SELECT * EXCLUDE (row) REPLACE ({unnested}) FROM packed WHERE len(item) > 0)
    """)
    skipped = rows.skipped + database.values("SELECT count(*) FROM packed WHERE len(item) = 0")[0]
    rows.use("SELECT rowid AS row, * FROM unpacked")
    rows.skipped += skipped


def require_lists(rows: Rows, role: str) -> None:
    if (broken := rows.database.arrays(f"SELECT {is_broken(role)} FROM events")[0]).any():
        event = int(broken.argmax())
        raise InputError(
            f"{rows.place(event)}: {rows.roles[role]!r} is {rows.quote(role, event)}, which is not "
            "a whole, flat list of ids; mend it, or unpack it with --query"
        )


def _holds_lists(rows: Rows) -> bool:
    column, given = rows.roles["item"], rows.options.list_sep
    if not column or given or rows.exact:
        return bool(column and given and given.lower() != "none")
    sample, shown = rows.sample("item"), rows.options.shown_action
    if shown:  # the other actions name one item each
        of_shown = f"FROM events WHERE lower(action) = lower({literal(shown)}) LIMIT 100"
        sample = rows.database.values(f"SELECT item {of_shown}") or sample
    if are_bracketed(sample):
        return True
    if not (separator := bare_separator(sample)):
        return False
    if plain(column) in LIST_NAMES or column.endswith("_seq") or "list" in rows.roles:
        return True
    # Ids may hold separators too, but then a log with one row for each user has nothing to teach.
    (one_each,) = rows.database.values("SELECT count(DISTINCT user) = count(*) FROM events")
    codes, lengths = are_codes(sample, separator), {value.count(separator) for value in sample}
    if (one_each or shown) and codes and max(lengths) > 1:
        return True
    if one_each or (codes and len(lengths) > 1):
        example = next(value for value in sample if separator in value)
        flag = f"--list-sep {shlex.quote(separator)}"
        rows.warnings["lists"] = f"{example[:40]!r} is read as one id. If {column!r} holds lists, add {flag}"
    return False
