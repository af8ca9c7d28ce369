"""Reading an item file: ids, names, and any other columns as features."""

from contextlib import closing

import numpy as np

from ..errors import InputError
from .columns import USUAL_NAMES, listing, plain
from .event_log import ItemFile
from .options import Source, TextOptions
from .source import Database, blaming

_NAMES = ("name", "title", "itemname", "productname", "movietitle", "producttitle", "description")
_NUMBER_BINS = 16


def read_items(source: Source, options: TextOptions, log_column: str) -> ItemFile:
    """`log_column` is the log's name for the item, and the first choice here. An id's first row counts."""
    choices = ({plain(log_column)}, USUAL_NAMES["item"], {"id"})
    with closing(Database()) as database, blaming(source):
        database.open(source, options, frozenset(_NAMES).union(*choices))
        columns = database.columns
        ids = next(filter(None, ([c for c in columns if plain(c) in names] for names in choices)), [])
        if len(ids) != 1:
            raise InputError(
                f"exactly one of the columns {listing(columns)} must be the item's id; "
                f"call it {log_column!r}, or name the columns with --items-columns"
            )
        name = next((column for name in _NAMES for column in columns if plain(column) == name), None)
        item = database.cell(ids[0])
        database.run("CREATE TABLE rows AS FROM source")
        database.check_rows()
        database.run(f"""
            CREATE TABLE items AS SELECT {item} AS id, coalesce({database.cell(name)}, '') AS name, *
            FROM rows WHERE id NOTNULL
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) = 1 ORDER BY id
        """)
        if not database.values("SELECT count(*) FROM items")[0]:
            raise InputError("it lists no items")
        database.check_ids("SELECT id FROM items")
        features = [column for column in columns if column not in (ids[0], name)]
        names = database.values("SELECT name FROM items") if name else None
        return ItemFile(database.values("SELECT id FROM items"), names, _tags(database, features))


def _as_number(database: Database, cell: str) -> str:
    """SQL that reads 1,234.5 or 1.234,5, with any currency sign or short unit."""
    (decimal_comma,) = database.values(
        rf"SELECT count(*) > 0 FROM items WHERE regexp_matches({cell}, ',\d\d?\D*$')"
    )
    digits = f"regexp_replace({cell}, '[^-0-9{',' if decimal_comma else '.'}]', '', 'g')"
    looks_numeric = rf"regexp_full_match({cell}, '\p{{Sc}}?[-\d\pZ.,'']+\D{{0,4}}')"
    return f"if({looks_numeric}, try_cast(replace({digits}, ',', '.') AS DOUBLE), NULL)"


def _tags(database: Database, features: list[str]) -> np.ndarray:
    """A value counts if two items share it. `a|b` is two values, and many numbers become a few ranges."""
    database.run("CREATE TABLE tags (item BIGINT, feature INT, value TEXT)")
    for feature, column in enumerate(sorted(features, key=plain)):
        cell = database.cell(column)
        number = _as_number(database, cell)
        measures = f"count({number}) >= 0.9 * count({cell}) AND count(DISTINCT {number}) > {_NUMBER_BINS}"
        # Brand and category numbers are labels, however many there are.
        if not plain(column).endswith(("id", "code")) and database.values(f"SELECT {measures} FROM items")[0]:
            cell, value = number, f"ceil({_NUMBER_BINS} * cume_dist() OVER (ORDER BY {number}))"
        else:
            value = f"trim(unnest(string_split(lower({cell}), '|')))"
        database.run(
            f"INSERT INTO tags SELECT DISTINCT rowid, {feature}, {value} FROM items WHERE {cell} NOTNULL"
        )
    pairs = database.run("""
        SELECT item, dense_rank() OVER (ORDER BY feature, value) - 1 AS tag
        FROM (FROM tags QUALIFY count(*) OVER (PARTITION BY feature, value) > 1) ORDER BY item, tag
    """).fetchnumpy()
    return np.stack([pairs["item"], pairs["tag"]], 1)
