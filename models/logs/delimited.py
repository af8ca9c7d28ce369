"""Delimited text: finding its separator and its header."""

import csv
import gzip
import shutil
import zlib
from collections import Counter
from collections.abc import Set
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .columns import plain
from .options import TextOptions

_SEPARATORS = (",", "\t", ";", "::", "|")
_HEAD_LINES = 100


class Dialect(NamedTuple):
    sep: str
    columns: list[str]
    skipped_lines: int  # any title, and the header

    @property
    def quoted(self) -> bool:
        return len(self.sep) == 1


def copy_as_utf8(path: Path, copy: Path, options: TextOptions) -> None:
    encoding, flag = options.encoding or "utf-8", f"{options.prefix}encoding"
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as source, copy.open("w", encoding="utf-8") as target:
            target.write(source.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(source, target)
    except UnicodeDecodeError as error:
        place = error.object[max(0, error.start - 30) : error.end + 10]
        raise InputError(
            f"it is not {encoding} text near {place!r}; name its encoding, as in {flag} cp1252 or utf-16"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{flag} {encoding}: {error}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"it is cut off or not gzip ({error})") from error


def find_dialect(path: Path, options: TextOptions, header_words: Set[str]) -> Dialect:
    """The header is the line that holds the most of `header_words`, or else the first full line."""
    with path.open(encoding="utf-8") as file:
        lines = [line.rstrip("\n")[:100_000] for line in islice(file, _HEAD_LINES)]
    if not any(line.strip() for line in lines):
        raise InputError("it is empty")
    if "\0" in lines[0]:
        raise InputError(f"it is not text in this encoding; try {options.prefix}encoding utf-16-le")
    given = "\t" if options.sep in ("\\t", "tab") else options.sep
    tables = {sep: [_cells(line, sep) for line in lines] for sep in ([given] if given else _SEPARATORS)}
    names = [name.strip() for name in options.columns.split(",")] if options.columns else None

    def matches(place: tuple[str, int]) -> tuple[int, int]:
        cells = tables[place[0]][place[1]]
        return len(header_words & set(map(plain, cells))), sum(map(bool, cells))

    sep, line = max(((sep, line) for line in range(len(lines)) for sep in tables), key=matches)
    if matches((sep, line))[0] >= (2 if names else 1):
        return Dialect(sep, names or tables[sep][line], line + 1)

    def agreement(sep: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in tables[sep] if len(cells) > 1)
        width = len(names) if names else max(widths, key=widths.__getitem__, default=1)
        return widths[width], width

    sep = max(tables, key=agreement)
    if names:
        return Dialect(sep, names, 0)
    line = next((at for at, cells in enumerate(tables[sep]) if len(cells) == agreement(sep)[1]), 0)
    return Dialect(sep, tables[sep][line], line + 1)


def _cells(line: str, sep: str) -> list[str]:
    cells = (
        next(csv.reader([line], delimiter=sep, skipinitialspace=True)) if len(sep) == 1 else line.split(sep)
    )
    return [cell.strip() for cell in cells]
