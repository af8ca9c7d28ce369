"""Which column is the id, which the name, and which rows belong to one item."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ...attributes import HIDDEN_COLUMN, Value
from ...errors import InputError
from ..columns import RARER_NAMES, USUAL_NAMES, listing, plain, untyped
from ..database import Database
from ..event_log import ItemFile
from ..options import Source, TextOptions
from ..source import View, blaming, open_each
from ..values.features import item_file
from ..values.ids import tidy_ids, words_for_no_id
from .attributes import hidden_in, typed_column
from .nesting import keep_item_events, spread

_NAMES = ("name", "title", "itemname", "productname", "movietitle", "producttitle", "description")
_INDEX_NAME = re.compile(r"|unnamed\d+|index|level0|indexlevel0|column0")  # as pandas, R and Polars save one
_TOTAL = r"(?i)((grand|sub) ?)?(totals?|sum):?"


def read_items(
    source: Source,
    options: TextOptions,
    log_column: str,
    log_ids: Collection[str] = (),
    style: str | None = None,
    role: str = "item",
) -> ItemFile:
    """`log_column` is the log's name for the id, and the first choice here. `style` is the value of --ids."""
    log_column = log_column or f"{role}_id"  # a log of lists has no item column
    titles, choices = _NAMES if role == "item" else (), ({plain(log_column)}, USUAL_NAMES[role], {"id"})
    with closing(Database()) as database:
        options, words = replace(options, prefix=f"--{role}s-"), frozenset(titles).union(*choices)
        view = _load(database, open_each(database, source, options, words))
        with blaming(source):
            warnings: dict[str, str] = {}
            keep_item_events(database, view)
            choices += RARER_NAMES[role], {"asin"}
            matches = ([c for c in view.columns if plain(c) in names] for names in choices)
            ids = next(filter(None, matches), [])
            if len(ids) != 1:
                raise InputError(
                    f"exactly one of the columns {listing(view.columns)} must be the {role}'s id; "
                    f"call it {log_column!r}, or name the columns with --{role}s-columns"
                )
            nested = spread(database, view, ids[0], warnings)
            name = next((column for name in titles for column in view.columns if plain(column) == name), None)
            _spell_ids(database, view, ids[0], name, set(log_ids), style)
            warnings |= _merge_rows(database, view.cell(name), role)
            others = sorted(set(view.columns) - {ids[0], name, *nested}, key=lambda x: (plain(x), x))
            names = database.values("SELECT name FROM items") if name else None
            found = database.values("SELECT id FROM items")
            attributes: list[dict[str, Value]] = [{} for _ in found]
            types = {}
            for column in (column for column in others if not _is_index(database, view, column)):
                hides = role == "item" and plain(column) == HIDDEN_COLUMN
                key = HIDDEN_COLUMN if hides else untyped(column)
                typed = (hidden_in if hides else typed_column)(database, view, column)
                for item, value in typed.values:
                    attributes[item][key] = value
                types[key] = typed.kind
                warnings |= {f"{role} column {key}": typed.warning} if typed.warning else {}
            file = item_file(found, names, attributes, list(types))
            return replace(file, warnings=warnings, types=types)


read_users = partial(read_items, role="user")  # with no names: every other column is a feature


def _load(database: Database, views: Iterator[View]) -> View:
    """Makes the table `file` from all the parts."""
    first = None
    for view in views:
        with blaming(view.source):
            if first and view.columns != first.columns:
                raise InputError(f"its columns are not those of {first.source}")
            database.run(f"{'INSERT INTO file' if first else 'CREATE TABLE file AS'} FROM source")
            view.check_rows()
        first = first or view
    assert first
    return first


def _spell_ids(
    database: Database, view: View, column: str, name: str | None, known: set[str], style: str | None
) -> None:
    """Makes the table `rows`, with the column `id`. One that the log has is an id, however it looks."""
    as_written, an_id = view.cell(column, ("",)), view.cell(column, words_for_no_id(style))
    is_total = f"regexp_full_match({as_written}, '{_TOTAL}') AND {view.cell(name)} ISNULL"
    written, usable = database.arrays(
        f"SELECT coalesce({as_written}, ''), {an_id} NOTNULL AND NOT ({is_total}) FROM file"
    )
    unknown = sorted(set(written[usable]) - known)
    spelled = dict(zip(unknown, tidy_ids(unknown, style), strict=True))
    ids = [id if id in known else spelled.get(id, "") for id in written]
    database.register("spelled", {"id": np.array(ids, object)})
    database.run("CREATE TABLE rows AS FROM spelled POSITIONAL JOIN file WHERE id != ''")


def _merge_rows(database: Database, name: str, role: str) -> dict[str, str]:
    """Makes `items`, with each id's first named row, and `facts`, with its rows that have no other name."""
    if not database.values("SELECT count(*) FROM rows")[0]:
        raise InputError(f"it lists no {role}s")
    database.run(f"""
        CREATE TABLE items AS
        SELECT coalesce({name}, '') AS name, * FROM rows
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY {name} ISNULL, rowid) = 1 ORDER BY id;
        CREATE TABLE facts AS SELECT item, rows.* FROM rows
        JOIN (SELECT rowid AS item, id, name FROM items) USING (id) WHERE coalesce({name}, name) = name
    """)
    (left_out,) = database.values("SELECT (SELECT count(*) FROM rows) - count(*) FROM facts")
    if not left_out:
        return {}
    return {
        "names": f"{left_out:,} rows of the {role} file give an earlier id another name, and are left out. "
        f"If the id is another column, name the columns with --{role}s-columns"
    }


def _is_index(database: Database, view: View, column: str) -> bool:
    """Row numbers, or what separators at the ends of the lines leave."""
    if not _INDEX_NAME.fullmatch(plain(column)):
        return False
    cell = view.cell(column)
    numbered = rf"count(DISTINCT {cell}) FILTER (regexp_full_match({cell}, '\d+')) = count(*)"
    return database.values(f"SELECT count({cell}) = 0 OR {numbered} FROM items")[0]
