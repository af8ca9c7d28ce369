"""Writing a log that is read back as it was written."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

from ..disk import written_whole
from .columns import EXACT_COLUMN
from .database import Database, identifier, literal
from .source import blaming
from .values.ids import MISSING, NO_ID, ROUNDED, WHOLE_FLOAT, present
from .values.times import need_no_flag

_IDS = ("user", "item", "user_id", "item_id", "impression_id")
# What a spreadsheet would run as a formula, and what would not survive in a line of text.
_ESCAPED = literal(r"^[=+\-@']|[\x00-\x1f]")
# Ids that the reader would take for a number, a list or a repeated header.
_NOT_PLAINLY_AN_ID = literal(rf"{ROUNDED}|{WHOLE_FLOAT}|\[.*\]|user|user_id")


def write_log(rows: Iterable[Sequence[Any]], types: Mapping[str, str], out: Path | TextIO) -> int:
    """CSV, or Parquet to a path that ends in .parquet. `types` has the SQL type of each column.

    If the reader would tidy or refuse any value, one more column tells it not to. Returns the number of rows.
    """
    parquet = isinstance(out, Path) and out.suffix.lower() in (".parquet", ".pq")
    cells = {name: f"c{index}" for index, name in enumerate(types)}
    texts = {name: cells[name] for name, kind in types.items() if kind == "VARCHAR"}
    escapes = {} if parquet else {name: _needs_escape(cell, name in _IDS) for name, cell in texts.items()}
    with closing(Database()) as database:
        count = _load(database, rows, list(types.values()))
        odd = " OR ".join([*_mistaken(texts), *escapes.values()])
        (times,) = database.arrays(f"SELECT coalesce({cells['timestamp']}, 'nan') FROM log")
        if database.values(f"SELECT 1 FROM log WHERE {odd} LIMIT 1") or not need_no_flag(times):
            cells.setdefault(EXACT_COLUMN, "1")
        cells |= {
            name: f"if({when}, {_escaped(cells[name])}, {cells[name]})" for name, when in escapes.items()
        }
        if not parquet:
            cells["timestamp"] = rf"regexp_replace({cells['timestamp']}::VARCHAR, '\.0$', '')"
        selection = ", ".join(f"{cell} AS {identifier(name)}" for name, cell in cells.items())
        written, how = database.folder / "written", "parquet" if parquet else r"csv, NEW_LINE '\r\n'"
        with blaming(out if isinstance(out, Path) else "the export"):
            database.run(f"COPY (SELECT {selection} FROM log) TO {literal(written)} (FORMAT {how})")
        _deliver(written, out)
    return count


def _load(database: Database, rows: Iterable[Sequence[Any]], types: list[str]) -> int:
    """Makes the table `log`, by way of JSON, in which every value is safe."""
    names, spool = [f"c{index}" for index in range(len(types))], database.folder / "rows.jsonl"
    with spool.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    columns = ", ".join(f"{name}: '{kind}'" for name, kind in zip(names, types, strict=True))
    database.run(f"CREATE TABLE log AS FROM read_ndjson({literal(spool)}, columns = {{{columns}}})")
    spool.unlink()
    return database.values("SELECT count(*) FROM log")[0]


def _mistaken(texts: Mapping[str, str]) -> Iterator[str]:
    """SQL for each way in which the reader would change a row's text."""
    for name, cell in texts.items():
        yield f"({present(cell, NO_ID if name in _IDS else MISSING)}) IS DISTINCT FROM {cell}"
        if name in _IDS:
            yield f"regexp_full_match({cell}, {_NOT_PLAINLY_AN_ID})"
    user, item = (texts.get(f"{role}_id") or texts[role] for role in ("user", "item"))
    one_row_each = f"(SELECT count(DISTINCT {user}) = count(*) FROM log)"
    yield f"{one_row_each} AND regexp_matches({item}, '[|,; ].*[|,; ]')"  # which looks like a list


def as_spreadsheet_text(cell: str) -> str:
    """SQL for a CSV cell that no spreadsheet runs as a formula."""
    return f"if({_needs_escape(cell, is_id=False)}, {_escaped(cell)}, {cell})"


def _needs_escape(cell: str, is_id: bool) -> str:
    """A negative number is no formula, but a spreadsheet would change how an id such as -007 is spelled."""
    number = "false" if is_id else rf"regexp_full_match({cell}, '-[\d.]+')"
    return f"(regexp_matches({cell}, {_ESCAPED}) AND NOT {number})"


def _escaped(cell: str) -> str:
    """An apostrophe keeps a cell text in a spreadsheet. What follows it is read as percent-encoded."""
    return rf"chr(39) || if(regexp_matches({cell}, '[\x00-\x1f%]'), url_encode({cell}), {cell})"


def _deliver(written: Path, out: Path | TextIO) -> None:
    if not isinstance(out, Path):
        with written.open(encoding="utf-8", newline="") as file:
            shutil.copyfileobj(file, out)
        return
    with written_whole(out) as draft:
        shutil.copyfile(written, draft)
