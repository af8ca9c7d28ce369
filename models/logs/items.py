"""Reading a file of items or of users: ids, names, and any other columns as features."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .columns import RARER_NAMES, USUAL_NAMES, listing, plain
from .event_log import ItemFile
from .options import Source, TextOptions
from .source import Database, blaming

_NAMES = ("name", "title", "itemname", "productname", "movietitle", "producttitle", "description")
_NUMBER_BINS = 16


def read_items(source: Source, options: TextOptions, log_column: str) -> ItemFile:
    """`log_column` is the log's name for the item, and the first choice here. An id's first row counts."""
    return _read(source, options, log_column, "item", _NAMES)


def read_users(source: Source, options: TextOptions, log_column: str) -> ItemFile:
    """Like `read_items`, but every column other than the id is a feature."""
    return _read(source, options, log_column, "user", ())


def _read(
    source: Source, options: TextOptions, log_column: str, role: str, titles: Sequence[str]
) -> ItemFile:
    log_column = log_column or f"{role}_id"  # a log of lists has no item column
    choices = ({plain(log_column)}, USUAL_NAMES[role], {"id"})
    with closing(Database()) as database, blaming(source):
        database.open(source, replace(options, prefix=f"--{role}s-"), frozenset(titles).union(*choices))
        columns = database.columns
        matches = (
            [c for c in columns if plain(c) in names] for names in (*choices, RARER_NAMES.get(role, ()))
        )
        ids = next(filter(None, matches), [])
        if len(ids) != 1:
            raise InputError(
                f"exactly one of the columns {listing(columns)} must be the {role}'s id; "
                f"call it {log_column!r}, or name the columns with --{role}s-columns"
            )
        name = next((column for name in titles for column in columns if plain(column) == name), None)
        item = database.cell(ids[0])
        database.run("CREATE TABLE rows AS FROM source")
        database.check_rows()
        database.run(f"""
            CREATE TABLE items AS SELECT {item} AS id, coalesce({database.cell(name)}, '') AS name, *
            FROM rows WHERE id NOTNULL
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY id
        """)
        if not database.values("SELECT count(*) FROM items")[0]:
            raise InputError(f"it lists no {role}s")
        database.check_ids("SELECT id FROM items")
        features = tuple(sorted((column for column in columns if column not in (ids[0], name)), key=plain))
        if "" in features and not database.values(f"SELECT count({database.cell('')}) FROM items")[0]:
            features = tuple(filter(None, features))  # separators at the ends of the lines
        names = database.values("SELECT name FROM items") if name else None
        tags, tag_columns, numbers = _features(database, features)
        return ItemFile(database.values("SELECT id FROM items"), names, tags, features, tag_columns, numbers)


def _as_number(database: Database, cell: str) -> str:
    """SQL that reads 1,234.5 or 1.234,5, with any currency sign or short unit."""
    (decimal_comma,) = database.values(
        rf"SELECT count(*) > 0 FROM items WHERE regexp_matches({cell}, ',\d\d?\D*$')"
    )
    digits = f"regexp_replace({cell}, '[^-0-9{',' if decimal_comma else '.'}]', '', 'g')"
    looks_numeric = rf"regexp_full_match({cell}, '\p{{Sc}}?[-\d\pZ.,'']+\D{{0,4}}')"
    return f"if({looks_numeric}, try_cast(replace({digits}, ',', '.') AS DOUBLE), NULL)"


def _features(
    database: Database, features: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """A value counts if two items share it. `a|b` is two values, and many numbers become a few ranges."""
    database.run("CREATE TABLE tags (item BIGINT, feature INT, value TEXT)")
    numbers = {}
    for feature, column in enumerate(features):
        cell = database.cell(column)
        number = _as_number(database, cell)
        measures = f"count({number}) >= 0.9 * count({cell}) AND count(DISTINCT {number}) > {_NUMBER_BINS}"
        # Brand and category numbers are labels, however many there are.
        if not plain(column).endswith(("id", "code")) and database.values(f"SELECT {measures} FROM items")[0]:
            exact = f"coalesce({number}, try_cast({cell} AS DOUBLE), 'nan')"  # the cast reads 1e-07
            (found,) = database.arrays(f"SELECT {exact} FROM items")
            numbers[column] = np.where(np.isfinite(found), found, np.nan)
            cell, value = number, f"ceil({_NUMBER_BINS} * cume_dist() OVER (ORDER BY {number}))"
        else:
            value = f"trim(unnest(string_split(lower({cell}), '|')))"
        database.run(
            f"INSERT INTO tags SELECT DISTINCT rowid, {feature}, {value} FROM items WHERE {cell} NOTNULL"
        )
    items, tags, owners = database.arrays("""
        SELECT item, dense_rank() OVER (ORDER BY feature, value) - 1 AS tag, feature
        FROM (FROM tags QUALIFY count(*) OVER (PARTITION BY feature, value) > 1) ORDER BY item, tag
    """)
    tag_columns = np.empty(tags.max(initial=-1) + 1, np.int64)
    tag_columns[tags] = owners
    return np.stack([items, tags], 1), tag_columns, numbers
