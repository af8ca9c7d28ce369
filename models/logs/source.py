"""Any supported file or table as the DuckDB view `source`, whose values are all read as text."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

import duckdb

from ..errors import InputError
from .columns import EXACT_COLUMN, plain
from .database import Database, identifier, literal
from .files.delimited import Delimited, find_header
from .files.nested import flattened
from .files.parts import Part, format_of, parts_of
from .files.tables import scannable
from .files.text import EmptyFile, check_json, filled_lines, is_json_lines, plain_copy
from .options import LogOptions, Source, TextOptions
from .values.ids import MISSING, present

TOO_LARGE = (
    "it does not fit in this machine's memory; keep its newer part, or some of its users, with --query"
)
_FLOATS = ("FLOAT", "DOUBLE", "DECIMAL")
_FLAT_LIST = re.compile(r"(?!STRUCT|MAP)(.*[^\]])\[\d*\]")
_SAMPLE_ROWS = 100


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Whatever goes wrong inside is a mistake in that file or table."""
    place = source if isinstance(source, str | os.PathLike) else "the table"
    try:
        yield
    except (MemoryError, duckdb.OutOfMemoryException) as error:
        raise InputError(f"{place}: {TOO_LARGE}") from error
    except (InputError, OSError, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).split("\n\n")[0]
        cause = re.sub(r' in file "[^"]*"', "", cause)  # DuckDB would name our scratch copy
        raise InputError(f"{place}: {cause}") from error


def open_each(
    database: Database,
    source: Source,
    options: TextOptions,
    header_words: Set[str],
    log: LogOptions | None = None,
) -> Iterator["View"]:
    """Each part in turn as the view `source`. Empty files are passed over, unless there is no other."""
    opened = False
    for part in parts_of(source):
        with blaming(part.source):
            try:
                view = View(database, part, options, header_words, log)
            except EmptyFile:
                continue
        opened = True
        yield view
    if not opened:
        with blaming(source):
            raise EmptyFile


class View:
    """Makes the view `source`, with the columns c0, c1, ... It lasts until the next one is made."""

    def __init__(
        self,
        database: Database,
        part: Part,
        options: TextOptions,
        header_words: Set[str],
        log: LogOptions | None,
    ) -> None:
        self._database, self._options, self._query = database, options, log and log.query
        self._log = log
        self.roles: dict[str, str] = {}  # the columns that a known layout gives a role
        self.source, self.partitions = part
        self._format, self._delimited = None, None
        self.columns: list[str] = []
        if not isinstance(part.source, Path):
            database.register("given", scannable(part.source))
            self._view_typed("FROM given")
            return
        self._format = format_of(part.source, options) or "csv"
        if self._format == "parquet":
            if not part.source.stat().st_size:
                raise EmptyFile
            self._view_typed(f"FROM read_parquet({literal(glob.escape(str(part.source)))})")
        elif self._format == "json":
            self._view_json(plain_copy(database, part.source, options))
        else:
            file = find_header(plain_copy(database, part.source, options), options, header_words)
            self._view_delimited(file.with_its_quoting())

    @property
    def european(self) -> bool:
        """A spreadsheet puts semicolons between fields where the comma marks decimals."""
        return bool(self._delimited and self._delimited.sep == ";")

    @property
    def exact(self) -> bool:
        """Whether it is an export that holds values which must not be tidied."""
        return EXACT_COLUMN in self.columns

    def cell(self, column: str | None, missing: tuple[str, ...] = MISSING) -> str:
        """SQL for a column's value, NULL where it is missing."""
        if column is None:
            return "NULL::VARCHAR"
        cell = f"c{self.columns.index(column)}"
        if not self.exact:
            return present(cell, missing)
        return f"if({cell} LIKE '''%', url_decode({cell}[2:]), {cell})" if self._delimited else cell

    def sample(self, column: str) -> list[str]:
        """The values that a column has in the first rows."""
        return list(filter(None, self._head[self.columns.index(column)]))

    def is_empty(self, column: str) -> bool:
        filled = f"SELECT 1 FROM source WHERE {self.cell(column)} NOTNULL LIMIT 1"
        return not self.sample(column) and not self._database.values(filled)

    def check_rows(self) -> None:
        """Call after reading `source` to its end."""
        if self._delimited:
            self._delimited.check(self._database, self._options.prefix)

    def place(self, row: int) -> str:
        """Where one of its rows is, for a message."""
        lines: Iterable[int] = ()
        if not self._query and isinstance(self.source, Path) and self._format != "parquet":
            copy = plain_copy(self._database, self.source, self._options)  # a later part may have replaced it
            if self._delimited:
                lines = self._delimited.first_lines()
            elif is_json_lines(copy):
                lines = (number for number, _ in filled_lines(copy))
        line = next(islice(lines, row, None), None)
        return f"line {line}" if line else f"row {row + 1}" + " once unpacked or queried" * bool(self._query)

    @cached_property
    def _head(self) -> list[list[str | None]]:
        cells = ", ".join(f"{present(f'c{index}')} AS s{index}" for index in range(len(self.columns)))
        return [
            one.tolist() for one in self._database.arrays(f"SELECT {cells} FROM source LIMIT {_SAMPLE_ROWS}")
        ]

    def _view_json(self, copy: Path) -> None:
        keep_text = "dateformat = 'none', timestampformat = 'none'"
        try:
            rows = f"FROM read_json({literal(copy)}, sample_size = -1, {keep_text})"
            self._database.run(f"CREATE OR REPLACE TABLE parsed AS {rows}")
        except duckdb.InvalidInputException:
            check_json(copy)
            raise
        self._view_typed("FROM parsed")

    def _view_delimited(self, file: Delimited) -> None:
        self._delimited = file
        if self._query:
            names = ", ".join(identifier(name or "unnamed") for name in file.columns)
            self._view_typed(f"FROM ({file.rows()}) AS named({names})")
            return
        folders = self._folders(file.columns)
        more = "".join(f", {value} AS c{at}" for at, value in enumerate(folders.values(), len(file.columns)))
        self._database.run(f"CREATE OR REPLACE VIEW source AS SELECT *{more} FROM ({file.rows()})")
        self.columns = [*file.columns, *folders]

    def _view_typed(self, rows: str) -> None:
        run = self._database.run
        folders = self._folders(self._database.values(f"DESCRIBE {rows}"))
        more = "".join(f", {value} AS {identifier(name)}" for name, value in folders.items())
        run(f"CREATE OR REPLACE VIEW log AS SELECT *{more} FROM ({rows})")
        query = self._query
        if self._log and not query:
            query, self.roles = flattened(self._database, bool(self._log.shown_action))
        try:
            run(f"CREATE OR REPLACE VIEW typed AS {query or 'FROM log'}")
        except duckdb.Error as error:
            raise InputError(f"--query, in which the file is the table `log`: {error}") from error
        described = run("DESCRIBE typed").fetchall()
        texts = (
            f"{_as_text(identifier(name), kind)} AS c{at}" for at, (name, kind, *_) in enumerate(described)
        )
        run(f"CREATE OR REPLACE VIEW source AS SELECT {', '.join(texts)} FROM typed")
        self.columns, self._query = [name for name, *_ in described], query

    def _folders(self, columns: list[str]) -> dict[str, str]:
        taken = set(map(plain, columns))
        return {name: literal(value) for name, value in self.partitions.items() if plain(name) not in taken}


def _as_text(value: str, kind: str) -> str:
    """SQL that spells a typed value as a text file would."""
    if listed := _FLAT_LIST.fullmatch(kind):
        return f"to_json(list_transform({value}, lambda x: {_as_text('x', listed[1])}))::VARCHAR"
    if kind.startswith(("STRUCT", "MAP")):
        return f"to_json({value})::VARCHAR"
    if kind.startswith(_FLOATS):  # a gap in a column of whole ids turns them all into floats
        return rf"nullif(regexp_replace({value}::VARCHAR, '\.0+$', ''), 'nan')"
    if kind == "JSON":  # numbers and strings in one column
        return f"({value} ->> '$')"
    return f"{value}::VARCHAR"
