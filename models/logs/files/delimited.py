"""Delimited text: which line names the columns, and what stands between them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ..columns import TIME_VALUE, plain
from ..database import Database, literal
from ..options import TextOptions
from .text import filled_lines, line_at, lines_of

_SEPARATORS = (",", "\t", ";", "::", "|", "\x01")  # the last is Hive's
_SPACES = ""  # in place of a separator: any run of spaces
_WORD = r'"[^"]*"|\S+'
_REST = "..."  # ends the name of a last column that takes the rest of the line, as a list
_HEAD_LINES = 100
_BLANK = r"[\s,;|:]*"


class Delimited(NamedTuple):
    copy: Path
    sep: str
    columns: list[str]
    skipped_lines: int  # any title, and the header
    ragged: bool = False
    bare_quotes: bool = False  # whether a quotation mark is only text, unless a pair encloses a whole field

    def with_its_quoting(self) -> "Delimited":
        """Tab-separated text is seldom quoted. If each line is a whole row, no quote runs past its field."""
        if self.sep != "\t" or self.ragged:
            return self
        with self.copy.open("rb") as file:
            if not any(b'"' in block for block in iter(partial(file.read, 1 << 20), b"")):
                return self
        rows = (line for number, line in filled_lines(self.copy) if number > self.skipped_lines)
        return self._replace(bare_quotes=all(row.count("\t") == len(self.columns) - 1 for row in rows))

    def rows(self) -> str:
        """SQL for the rows that are not blank, with the columns c0, c1, ..."""
        names = [f"c{index}" for index in range(len(self.columns))]
        if self.ragged or self.sep == _SPACES:
            cells = [f"cells[{index}] AS {name}" for index, name in enumerate(names, 1)]
            if self.ragged:
                cells[-1] = f"to_json(cells[{len(names)}:])::VARCHAR AS {names[-1]}"
            return f"SELECT {', '.join(cells)} FROM ({self._split_lines()})"
        types = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        quote = literal('"' * (len(self.sep) == 1 and not self.bare_quotes))
        cells = ", ".join(f"{_unquoted(name)} AS {name}" for name in names) if self.bare_quotes else "*"
        return (
            f"SELECT {cells} FROM read_csv({literal(self.copy)}, auto_detect = false, header = false, "
            f"columns = {{{types}}}, skip = {self.skipped_lines}, sep = {literal(self.sep)}, "
            f"quote = {quote}, escape = {quote}, new_line = '\\n', store_rejects = true) "
            "WHERE trim(concat(*COLUMNS(*))) != ''"
        )

    def check(self, database: Database, prefix: str) -> None:
        """Call after reading `rows` to their end: refuses a row of the wrong shape."""
        if self.ragged:
            return
        if self.sep == _SPACES:
            query = (
                f"SELECT number, line FROM ({self._split_lines()}) WHERE len(cells) != {len(self.columns)}"
            )
            broken = database.run(f"{query} LIMIT 1").fetchone()
        elif broken := database.run(
            "SELECT line_byte_position, csv_line FROM reject_errors "
            f"WHERE NOT regexp_full_match(csv_line, '{_BLANK}') ORDER BY line LIMIT 1"
        ).fetchone():
            # DuckDB's own number leaves out line breaks in quotes, and its text starts with any blank lines.
            byte, text = broken
            broken = line_at(self.copy, byte - 1 + len(text) - len(text.lstrip("\n"))), text
        if broken:
            raise InputError(
                f"line {broken[0]}, {broken[1].strip()[:80]!r}, is cut off or does not have the "
                f"{len(self.columns)} fields of the header; mend it, or check {prefix}sep and {prefix}columns"
            )

    def first_lines(self) -> Iterator[int]:
        """The line on which each of the `rows` starts."""
        if self.ragged or self.bare_quotes or len(self.sep) != 1:
            lines = (one for one in filled_lines(self.copy) if not re.fullmatch(_BLANK, one[1]))
            yield from (number for number, _ in lines if number > self.skipped_lines)
            return
        with self.copy.open(encoding="utf-8") as file:
            lines = (
                line if len(line) < 100_000 else "long" for line in islice(file, self.skipped_lines, None)
            )
            reader, done = csv.reader(lines, delimiter=self.sep), 0
            for cells in reader:
                if not re.fullmatch(_BLANK, "".join(cells)):
                    yield self.skipped_lines + done + 1
                done = reader.line_num

    def _split_lines(self) -> str:
        words = f"regexp_extract_all(line, {literal(_WORD)})"
        cells = words if self.sep == _SPACES else f"string_split(line, {literal(self.sep)})"
        return f"""
            SELECT number, line, list_transform({cells}, lambda cell: trim(cell, '"')) AS cells
            FROM (SELECT row_number() OVER () AS number, line FROM {lines_of(self.copy)})
            WHERE number > {self.skipped_lines} AND NOT regexp_full_match(line, '{_BLANK}')"""


def _unquoted(cell: str) -> str:
    return f"""if(regexp_full_match({cell}, '"([^"]|"")*"'), replace({cell}[2:-2], '""', '"'), {cell})"""


def find_header(copy: Path, options: TextOptions, header_words: Set[str]) -> Delimited:
    """The header is the line that holds the most of `header_words`, or else the first full line."""
    with copy.open(encoding="utf-8") as file:
        lines = [line.rstrip("\n")[:100_000] for line in islice(file, _HEAD_LINES)]
    given = "\t" if options.sep in ("\\t", "tab") else options.sep
    usual = [given] if given else _SEPARATORS
    tables = {sep: [_cells(line, sep) for line in lines] for sep in (*usual, _SPACES)}
    ragged = (columns := options.columns or "").endswith(_REST)
    names = [name.strip() for name in columns.removesuffix(_REST).split(",")] if columns else []

    def matches(place: tuple[str, int]) -> tuple[int, int]:
        cells = tables[place[0]][place[1]]
        return len(header_words & set(map(plain, cells))), sum(map(bool, cells))

    def agreement(sep: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in tables[sep] if len(cells) > 1)
        width = len(names) if names else max(widths, key=widths.__getitem__, default=1)
        return widths.total() if ragged else widths[width], width

    # Titles and values hold spaces too, so spaces separate only where nothing else does.
    marked = [(sep, at) for at in range(len(lines)) for sep in usual]
    spaced = [(_SPACES, at) for at, line in enumerate(lines) if not (given or any(map(line.count, usual)))]
    for places, least in (marked, 2 if names else 1), (spaced, 2):
        if places and matches(best := max(places, key=matches))[0] >= least:
            sep, line = best
            return Delimited(copy, sep, names or tables[sep][line], line + 1, ragged)

    sep = max(usual, key=agreement)
    if not given and 2 * sum(sep in line for line in lines) < sum(map(bool, lines)):
        sep = max(sep, _SPACES, key=agreement)
    in_lists = _SPACES if sep == "\t" and not given else sep  # often a tab after the user, and then spaces
    if names:
        return Delimited(copy, in_lists if ragged else sep, names, 0, ragged)
    if options.for_log and _are_histories([cells for cells in tables[in_lists] if any(cells)]):
        return Delimited(copy, in_lists, ["user", "items"], 0, ragged=True)
    line = next((at for at, cells in enumerate(tables[sep]) if len(cells) == agreement(sep)[1]), 0)
    return Delimited(copy, sep, tables[sep][line], line + 1)


def _cells(line: str, sep: str) -> list[str]:
    if sep == _SPACES:
        return [cell.strip('"') for cell in re.findall(_WORD, line)]
    cells = (
        next(csv.reader([line], delimiter=sep, skipinitialspace=True)) if len(sep) == 1 else line.split(sep)
    )
    return [cell.strip() for cell in cells]


def _are_histories(rows: Sequence[list[str]]) -> bool:
    """Whether each line is another user, and then items: lines differ in length, or share their values."""
    items = [cell for row in rows for cell in row[1:] if cell]
    if len({row[0] for row in rows}) < max(3, len(rows)) or not all(re.search(r"\d", item) for item in items):
        return False
    if max(Counter(map(len, rows)).values()) < 0.7 * len(rows):
        return True
    columns = [set(column) - {""} for column in zip(*rows, strict=False)][1:]
    shared = [count > 1 for count in Counter(value for column in columns for value in column).values()]
    return (
        len(columns) > 2 and 2 * sum(shared) > len(shared) > 5 and not any(map(TIME_VALUE.fullmatch, items))
    )
