"""Attributes that are no columns yet: an object's keys, a list of fields, or a row for each value."""

from ...attributes import MAX_ATTRIBUTES
from ..columns import plain
from ..database import Database, literal
from ..source import View

_KEYS = ("name", "key", "feature", "attribute", "property", "field")
_LONG_KEYS = {key + end for key in _KEYS[1:] for end in ("", "name")}
_LONG_VALUES = {start + "value" for start in ("", *_KEYS[1:])}


def keep_item_events(database: Database, view: View) -> None:
    """Of a log in Metarank's layout, the table `file` keeps only the events that describe items."""
    if not {"event", "item", "fields"} <= set(view.columns):
        return
    order = f"try_cast({view.cell('timestamp')} AS DOUBLE), " if "timestamp" in view.columns else ""
    database.run(f"""
        CREATE OR REPLACE TABLE file AS SELECT {view.cell("item")} AS c0, {view.cell("fields")} AS c1
        FROM file WHERE {view.cell("event")} = 'item' ORDER BY {order}rowid
    """)
    view.columns = ["item", "fields"]


def spread(database: Database, view: View, id_column: str, warnings: dict[str, str]) -> list[str]:
    """Adds a column to `file` for each nested attribute. Returns the columns that those came from."""
    others = [column for column in view.columns if column != id_column]
    keys, values = ([x for x in others if plain(x) in names] for names in (_LONG_KEYS, _LONG_VALUES))
    if len(keys) == len(values) == 1:
        pairs = f"SELECT rowid AS row, {view.cell(keys[0])} AS key, {view.cell(values[0])} AS value FROM file"
        _add_columns(database, view, keys[0], pairs, warnings)
        return keys + values
    sources = []
    for column in view.columns:  # which grows, so that objects within objects are spread too
        if column != id_column and (pairs := _pairs(database, view.cell(column), view.cell(id_column))):
            _add_columns(database, view, column, pairs, warnings)
            sources.append(column)
    return sources


def _pairs(database: Database, cell: str, id: str) -> str | None:
    """A query for each row's keys and values, if the column holds such."""
    filled = f"FROM file WHERE {cell} NOTNULL AND {cell} NOT IN ('[]', '{{}}')"
    first = next(iter(database.values(f"SELECT {cell} {filled} LIMIT 1")), "")
    if not first.startswith(("{", "[{")):
        return None
    if not database.values(f"SELECT bool_and(json_valid({cell}) AND {cell}[1] = '{first[0]}') {filled}")[0]:
        return None
    if first[0] == "{":
        return f"""SELECT rowid AS row, unnest(json_keys({cell})) AS key,
            unnest(json_extract_string({cell}, '$.*')) AS value {filled}"""
    (fields,) = database.values(f"SELECT json_keys({literal(first)}, '$[0]')")
    if "value" not in (fields := list(fields)) or not (key := next((x for x in _KEYS if x in fields), None)):
        return None
    # Where several rows give an item's field, the last one is the latest word.
    return f"""
        SELECT row, field ->> '{key}' AS key, field ->> 'value' AS value
        FROM (SELECT rowid AS row, {id} AS id, unnest(json_extract({cell}, '$[*]')) AS field {filled})
        QUALIFY row = max(row) OVER (PARTITION BY id, key)"""


def _add_columns(database: Database, view: View, source: str, pairs: str, warnings: dict[str, str]) -> None:
    database.run(f"CREATE OR REPLACE TABLE pairs AS {pairs}")
    keys = database.values("SELECT key FROM pairs WHERE key != '' GROUP BY key ORDER BY count(*) DESC, key")
    room = max(0, MAX_ATTRIBUTES - len(view.columns))
    if keys[room:]:
        warnings[f"keys of {source}"] = (
            f"{source!r} names {len(keys):,} attributes. Only the commonest {room} are read"
        )
    added = "".join(
        f", string_agg(value, '|' ORDER BY rowid) FILTER (key = {literal(key)}) AS c{at}"
        for at, key in enumerate(keys[:room], len(view.columns))
    )
    database.run(f"""
        CREATE OR REPLACE TABLE file AS SELECT * EXCLUDE (row)
        FROM file LEFT JOIN (SELECT row{added} FROM pairs GROUP BY row) ON row = file.rowid
        ORDER BY file.rowid
    """)
    view.columns += [f"{source}.{key}" if key in view.columns else key for key in keys[:room]]
