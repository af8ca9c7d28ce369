"""Logs whose items are inside objects or lists of records, as trackers write them."""

import re

from ..columns import ITEM_NAMES, LIST_NAMES, PLACE_COLUMN, plain
from ..database import Database, identifier

_METARANK = {"event", "ranking", "items", "item", "type", "id"}


def flattened(database: Database, has_slates: bool) -> tuple[str | None, dict[str, str]]:
    """A query over `log` with a row for each item, if it needs one; and the columns that the layout names.

    With `has_slates`, a list is unpacked even beside a column of single items.
    """
    rows, roles = "FROM log", {}
    if has_slates and _kinds(database, rows).keys() >= _METARANK:
        replaced = """if(event = 'interaction', type, event) AS event,
            coalesce(ranking::VARCHAR, id::VARCHAR) AS ranking"""
        rows = f"SELECT * EXCLUDE (type) REPLACE ({replaced}) FROM log WHERE event NOT IN ('item', 'user')"
        roles = {"slate": "ranking"} | ({"user": "user"} if "user" in _kinds(database, rows) else {})
    kinds = _kinds(database, rows)
    if not ITEM_NAMES & set(map(plain, kinds)):
        for name in (identifier(x) for x, kind in kinds.items() if re.fullmatch(r"STRUCT\(.*\)", kind)):
            if ITEM_NAMES & set(map(plain, _kinds(database, f"SELECT {name}.* FROM ({rows})"))):
                rows = f"FROM (SELECT * EXCLUDE ({name}), {name}.* FROM ({rows}))"
                break
    rows = _unnested(database, rows, has_slates)
    return None if rows == "FROM log" else rows, roles


def _kinds(database: Database, rows: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in database.run(f"DESCRIBE {rows}").fetchall()}


def _unnested(database: Database, rows: str, has_slates: bool) -> str:
    kinds = _kinds(database, rows)
    lists = [name for name, kind in kinds.items() if re.fullmatch(r"STRUCT\(.*\)\[\]", kind)]
    single = next((name for name in kinds if name not in lists and plain(name) in ITEM_NAMES), None)
    for name in lists if has_slates or not single else ():
        own = identifier(name)
        fields = list(_kinds(database, f"SELECT unnest({own}, max_depth := 2) FROM ({rows})"))
        ids = [x for x in fields if plain(x) in ITEM_NAMES]
        if not (ids := ids or [x for x in fields if plain(x) == "id" and plain(name) in LIST_NAMES]):
            continue
        if not has_slates and plain(ids[0]) != "id":
            return f"SELECT * EXCLUDE ({own}), unnest({own}, max_depth := 2) FROM ({rows})"
        columns = {column: identifier(column) for column in kinds if column != name}
        for field in fields:
            column = (single or "item_id") if field == ids[0] and (single or plain(field) == "id") else field
            value = f"entry.{identifier(field)}"
            columns[column] = (
                f"coalesce({value}::VARCHAR, {columns[column]}::VARCHAR)" if column in columns else value
            )
        filled = f"if(len({own}) > 0, {own}, [NULL])"
        selection = ", ".join(f"{value} AS {identifier(column)}" for column, value in columns.items())
        return f"""
            SELECT {selection}, {PLACE_COLUMN}
            FROM (SELECT *, unnest({filled}) AS entry, generate_subscripts({filled}, 1) AS {PLACE_COLUMN}
                FROM ({rows}))"""
    return rows
