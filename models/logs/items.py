"""Reading a file of items or of users: ids, names, and any other columns as features."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import InputError
from .columns import RARER_NAMES, USUAL_NAMES, listing, plain, untyped
from .database import Database, literal
from .event_log import ItemFile
from .options import Source, TextOptions
from .source import View, blaming, open_each
from .values.ids import tidy_ids, words_for_no_id
from .values.lists import split_at

_NAMES = ("name", "title", "itemname", "productname", "movietitle", "producttitle", "description")
_NUMBER_BINS = 16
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
            tags, tag_columns, numbers = _features(database, view, features)
            found, columns = database.values("SELECT id FROM items"), tuple(map(untyped, features))
            return ItemFile(found, names, tags, columns, tag_columns, numbers, warnings)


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


def _as_number(database: Database, cell: str) -> str:
    """SQL that reads 1,234.5 or 1.234,5, with any currency sign or short unit."""
    (decimal_comma,) = database.values(
        rf"SELECT count(*) > 0 FROM items WHERE regexp_matches({cell}, ',\d\d?\D*$')"
    )
    digits = f"regexp_replace({cell}, '[^-0-9{',' if decimal_comma else '.'}]', '', 'g')"
    looks_numeric = rf"regexp_full_match({cell}, '\p{{Sc}}?[-\d\pZ.,'']+\D{{0,4}}')"
    return f"if({looks_numeric}, try_cast(replace({digits}, ',', '.') AS DOUBLE), NULL)"


def _features(
    database: Database, view: View, features: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """A value counts if two items share it. `a|b` is two values, and many numbers become a few ranges."""
    database.run("CREATE TABLE tags (item BIGINT, feature INT, value TEXT)")
    numbers = {}
    for feature, column in enumerate(features):
        cell = view.cell(column)
        number = _as_number(database, cell)
        measures = f"count({number}) >= 0.9 * count({cell}) AND count(DISTINCT {number}) > {_NUMBER_BINS}"
        # Brand and category numbers are labels, however many there are.
        if not plain(column).endswith(("id", "code")) and database.values(f"SELECT {measures} FROM items")[0]:
            exact = f"coalesce({number}, try_cast({cell} AS DOUBLE), 'nan')"  # the cast reads 1e-07
            (found,) = database.arrays(f"SELECT {exact} FROM items")
            numbers[untyped(column)] = np.where(np.isfinite(found), found, np.nan)
            value = f"ceil({_NUMBER_BINS} * cume_dist() OVER (ORDER BY {number}))"
            found = f"SELECT rowid, {feature}, {value} FROM items WHERE {number} NOTNULL"
        else:
            listed = f"regexp_matches(cell, {_LIST}) AND NOT regexp_matches(cell, {_NO_LIST})"
            joined = f"if({listed}, array_to_string({split_at('cell', ',')}, '|'), cell)"
            joined = "replace(cell, ' ', '|')" if column.endswith(":token_seq") else joined
            found = f"""
                SELECT DISTINCT item, {feature}, trim(unnest(string_split(lower(nullif({joined}, '')), '|')))
                FROM (SELECT item, {cell} AS cell FROM facts WHERE cell NOTNULL)"""
        database.run(f"INSERT INTO tags {found}")
    items, tags, owners = database.arrays("""
        SELECT item, dense_rank() OVER (ORDER BY feature, value) - 1 AS tag, feature
        FROM (FROM tags QUALIFY count(*) OVER (PARTITION BY feature, value) > 1) ORDER BY item, tag
    """)
    tag_columns = np.empty(tags.max(initial=-1) + 1, np.int64)
    tag_columns[tags] = owners
    return np.stack([items, tags], 1), tag_columns, numbers
