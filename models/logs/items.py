"""Reading a file of items or of users: ids, names, and any other columns as features."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ..attributes import Scalar, Value
from ..errors import InputError
from .columns import RARER_NAMES, USUAL_NAMES, listing, plain, untyped
from .database import Database, literal
from .event_log import ItemFile
from .options import Source, TextOptions
from .source import View, blaming, open_each
from .values.features import RANGES, is_label, item_file
from .values.ids import tidy_ids, words_for_no_id
from .values.lists import split_at

_NAMES = ("name", "title", "itemname", "productname", "movietitle", "producttitle", "description")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # with no leading zero, and exact as a float
_TRUTHS = {"true": True, "false": False}
_INDEX_NAME = re.compile(r"|unnamed\d+|index|level0|indexlevel0|column0")  # as pandas, R and Polars save one
_TOTAL = r"(?i)((grand|sub) ?)?(totals?|sum):?"
# Words in brackets, but not records, nor a vector of measures.
_LIST = literal(r"""(?s)^(\[.*\]|[({]['"].*[)}]|\{[^:]*,[^:]*\})$""")
_NO_LIST = literal(r"""^\[?\{\s*['"][^'"]*['"]\s*:|^\[\s*"?-?\d*\.\d""")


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
            choices += RARER_NAMES[role], {"asin"}
            matches = ([c for c in view.columns if plain(c) in names] for names in choices)
            ids = next(filter(None, matches), [])
            if len(ids) != 1:
                raise InputError(
                    f"exactly one of the columns {listing(view.columns)} must be the {role}'s id; "
                    f"call it {log_column!r}, or name the columns with --{role}s-columns"
                )
            name = next((column for name in titles for column in view.columns if plain(column) == name), None)
            _spell_ids(database, view, ids[0], name, set(log_ids), style)
            warnings = _merge_rows(database, view.cell(name), role)
            others = sorted((column for column in view.columns if column not in (ids[0], name)), key=plain)
            features = [column for column in others if not _is_index(database, view, column)]
            names = database.values("SELECT name FROM items") if name else None
            found, keys = database.values("SELECT id FROM items"), list(map(untyped, features))
            attributes: list[dict[str, Value]] = [{} for _ in found]
            for column, key in zip(features, keys, strict=True):
                for item, value in _values(database, view, column):
                    attributes[item][key] = value
            return replace(item_file(found, names, attributes, keys), warnings=warnings)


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
    """Makes `items`, with each id's first row, and `facts`, with all its rows that have no other name."""
    if not database.values("SELECT count(*) FROM rows")[0]:
        raise InputError(f"it lists no {role}s")
    database.run(f"""
        CREATE TABLE items AS SELECT coalesce({name}, '') AS name, * FROM rows
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY id;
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


def as_number(database: Database, cell: str, table: str) -> str:
    """SQL that reads 1,234.5 or 1.234,5, with any currency sign or short unit."""
    (decimal_comma,) = database.values(
        rf"SELECT count(*) > 0 FROM {table} WHERE regexp_matches({cell}, ',\d\d?\D*$')"
    )
    digits = f"regexp_replace({cell}, '[^-0-9{',' if decimal_comma else '.'}]', '', 'g')"
    looks_numeric = rf"regexp_full_match({cell}, '\p{{Sc}}?[-\d\pZ.,'']+\D{{0,4}}')"
    return f"if({looks_numeric}, try_cast(replace({digits}, ',', '.') AS DOUBLE), NULL)"


def _values(database: Database, view: View, column: str) -> Iterable[tuple[int, Value]]:
    """For each item that has one. `a|b` is a list, and so are the cells of an item's several rows."""
    number = as_number(database, cell := view.cell(column), "items")
    measures = f"count({number}) >= 0.9 * count({cell}) AND count(DISTINCT {number}) > {RANGES}"
    if not is_label(untyped(column)) and database.values(f"SELECT {measures} FROM items")[0]:
        exact = f"coalesce({number}, try_cast({cell} AS DOUBLE))"  # the cast reads 1e-07
        items, numbers = database.arrays(f"SELECT rowid, {exact} AS x FROM items WHERE isfinite(x)")
        return zip(items.tolist(), map(_whole_if_so, numbers.tolist()), strict=True)

    listed = f"regexp_matches(cell, {_LIST}) AND NOT regexp_matches(cell, {_NO_LIST})"
    joined = f"if({listed}, array_to_string({split_at('cell', ',')}, '|'), cell)"
    joined = "replace(cell, ' ', '|')" if column.endswith(":token_seq") else joined
    items, cells = database.arrays(f"""
        SELECT item, {joined} FROM (SELECT rowid AS place, item, {cell} AS cell FROM facts WHERE cell NOTNULL)
        ORDER BY place""")
    texts: dict[int, dict[str, None]] = {}
    for item, text in zip(items.tolist(), cells, strict=True):
        for part in filter(None, map(str.strip, (text or "").split("|"))):
            texts.setdefault(item, {})[part] = None
    typed, lists = (
        _typed({text for own in texts.values() for text in own}),
        any(len(x) > 1 for x in texts.values()),
    )
    return (
        (item, [typed[x] for x in own] if lists else typed[next(iter(own))]) for item, own in texts.items()
    )


def _typed(texts: set[str]) -> Mapping[str, Scalar]:
    """Numbers or booleans only if all of a column's values are."""
    if all(map(_NUMBER.fullmatch, texts)):
        return {text: _whole_if_so(float(text)) for text in texts}
    if all(text.lower() in _TRUTHS for text in texts):
        return {text: _TRUTHS[text.lower()] for text in texts}
    return {text: text for text in texts}


def _whole_if_so(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
