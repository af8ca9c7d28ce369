"""Any supported file or table as a DuckDB view, whose values are all read as text."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from ..errors import InputError
from ..events import MAX_ID_BYTES
from .delimited import copy_as_utf8, find_dialect
from .options import Source, TextOptions
from .tables import scannable

_JSON = (".jsonl", ".ndjson", ".json")
_FLOATS = ("FLOAT", "DOUBLE", "DECIMAL")
_FLAT_LIST = re.compile(r"(?!STRUCT|MAP)(.*[^\]])\[\d*\]")


def parts_of(source: Source) -> Sequence[Source]:
    """The files that match a pattern, in the order of their names, or else the table alone."""
    if not isinstance(source, str | os.PathLike):
        return [source]
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, or several as in '{path}/*.csv'")
    found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not found:
        raise InputError(f"{path}: no such file")
    return found


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Whatever goes wrong inside is a mistake in that file or table."""
    place = source if isinstance(source, str | os.PathLike) else "the table"
    try:
        yield
    except (InputError, OSError, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).split("\n\n")[0]
        cause = re.sub(r' in file "[^"]*"', "", cause)  # DuckDB would name our scratch copy
        raise InputError(f"{place}: {cause}") from error


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as_text(value: str, kind: str) -> str:
    """SQL that spells a typed value as a text file would."""
    if kind.startswith(_FLOATS):  # a gap in a column of whole ids turns them all into floats
        return rf"nullif(regexp_replace({value}::VARCHAR, '\.0+$', ''), 'nan')"
    if kind == "JSON":  # numbers and strings in one column
        return f"({value} ->> '$')"
    if re.fullmatch(r"(VARCHAR|ENUM\(.*\))\[\d*\]", kind):
        return f"array_to_string({value}, '|')"
    return f"{value}::VARCHAR"


class Database:
    """A scratch database. `open` makes the view `source`, with the columns c0, c1, ..."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="jagrank-")
        # On disk, tables are compressed and can spill, so a large log needs little memory.
        settings: dict[str, Any] = {"memory_limit": "1GB", "autoinstall_known_extensions": False}
        self._connection = duckdb.connect(Path(self._scratch.name, "scratch.db"), config=settings)
        self.run = self._connection.execute
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # By default a pandas column of objects gets its type from a sample, which a later value may not fit.
        self.run(f"SET pandas_analyze_sample = {2**40}")
        self.run(
            "CREATE MACRO present(x) AS CASE WHEN trim(x) NOT IN ('', 'NA', 'NULL', '\\N') THEN trim(x) END"
        )
        self.columns: list[str] = []
        self._lists: dict[str, str] = {}
        self._text: TextOptions | None = None

    def close(self) -> None:
        self._connection.close()
        self._scratch.cleanup()

    def arrays(self, sql: str) -> list[np.ndarray]:
        """The columns of a query's result."""
        return [np.asanyarray(column) for column in self.run(sql).fetchnumpy().values()]

    def values(self, sql: str) -> list[Any]:
        """The first column of a query's result."""
        return self.arrays(sql)[0].tolist()

    def cell(self, column: str | None) -> str:
        """SQL for a column's value, NULL where it is missing."""
        return "NULL::VARCHAR" if column is None else f"present(c{self.columns.index(column)})"

    def list_cell(self, column: str | None) -> str:
        """SQL for a column's values as a list of text, NULL unless its type is a list."""
        return self._lists.get(column or "", "NULL::VARCHAR[]")

    def open(
        self, source: Source, options: TextOptions, header_words: Set[str], query: str | None = None
    ) -> None:
        self._lists, self._text = {}, None
        if not isinstance(source, str | os.PathLike):
            self._connection.register("given", scannable(source))
            self._view_typed("FROM given", query)
            return
        path = Path(source)
        kind = Path(path.name.lower().removesuffix(".gz")).suffix
        if kind in (".xlsx", ".xls", ".ods", ".zip"):
            raise InputError(
                "jagrank reads CSV, TSV, Parquet and JSON Lines; save or unpack it as one of them"
            )
        if kind in (".parquet", ".pq"):
            self._view_typed(f"FROM read_parquet({literal(glob.escape(str(path)))})", query)
            return
        copy = Path(self._scratch.name, "text")
        copy_as_utf8(path, copy, options)
        if kind in _JSON:
            self._view_typed(f"FROM read_json({literal(copy)}, sample_size = -1, dateformat = 'none', "
                             "timestampformat = 'none')", query)  # fmt: skip
        else:
            self._view_delimited(copy, options, header_words, query)

    def check_rows(self) -> None:
        """Call after reading `source` to its end: refuses a text file with a row of the wrong shape."""
        if self._text is None:
            return
        broken = self.run(
            r"SELECT line, csv_line, error_message FROM reject_errors "
            r"WHERE NOT regexp_full_match(csv_line, '[\s,;|:]*') ORDER BY line LIMIT 1"
        ).fetchone()
        if broken:
            (line, text, cause), prefix = broken, self._text.prefix
            raise InputError(
                f"line {line}, {text.strip()[:80]!r}, is cut off or has other fields than the header "
                f"({cause.rstrip('.')}); mend it, or check {prefix}sep and {prefix}columns"
            )

    def check_ids(self, ids: str) -> None:
        """`ids` is a query for the distinct ids of one role."""
        for test, cause in (
            (f"strlen(id) > {MAX_ID_BYTES}", f"is longer than {MAX_ID_BYTES} bytes"),
            (r"regexp_full_match(id, '\d[.,]\d+E\+\d+')", "was rounded by a spreadsheet; export ids as text"),
        ):
            if bad := self.values(f"SELECT id FROM ({ids}) AS ids(id) WHERE {test} LIMIT 1"):
                raise InputError(f"the id {bad[0][:60]!r} {cause}")

    def _view_delimited(self, copy: Path, options: TextOptions, words: Set[str], query: str | None) -> None:
        dialect = find_dialect(copy, options, words)
        types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(dialect.columns)))
        quote = literal('"' if dialect.quoted else "")
        rows = (
            f"FROM read_csv({literal(copy)}, auto_detect = false, header = false, columns = {{{types}}}, "
            f"skip = {dialect.skipped_lines}, sep = {literal(dialect.sep)}, quote = {quote}, "
            f"escape = {quote}, new_line = '\\n', store_rejects = true) "
            "WHERE trim(concat(*COLUMNS(*))) != ''"
        )
        if query:
            names = ", ".join(_identifier(name or "unnamed") for name in dialect.columns)
            self._view_typed(f"FROM ({rows}) AS named({names})", query)
        else:
            self.run(f"CREATE OR REPLACE VIEW source AS {rows}")
            self.columns = dialect.columns
        self._text = options

    def _view_typed(self, rows: str, query: str | None) -> None:
        self.run(f"CREATE OR REPLACE VIEW log AS {rows}")
        try:
            self.run(f"CREATE OR REPLACE VIEW typed AS {query or 'FROM log'}")
        except duckdb.Error as error:
            raise InputError(f"--query, in which the file is the table `log`: {error}") from error
        described = self.run("DESCRIBE typed").fetchall()
        texts = []
        for index, (name, kind, *_) in enumerate(described):
            column = _identifier(name)
            texts.append(f"{_as_text(column, kind)} AS c{index}")
            if listed := _FLAT_LIST.fullmatch(kind):
                texts.append(f"list_transform({column}, lambda x: {_as_text('x', listed[1])}) AS list{index}")
                self._lists[name] = f"list{index}"
        self.run(f"CREATE OR REPLACE VIEW source AS SELECT {', '.join(texts)} FROM typed")
        self.columns = [name for name, *_ in described]
