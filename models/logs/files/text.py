"""A scratch copy of a text file, and the lines of it that messages name."""

import glob
import gzip
import json
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyzstd

from ...errors import InputError
from ..database import Database, literal
from ..options import TextOptions
from .parts import format_of, unknown_format


class EmptyFile(InputError):
    def __init__(self) -> None:
        super().__init__("it is empty")


def lines_of(path: Path) -> str:
    """SQL for a table with the one column `line`."""
    return (
        f"read_csv({literal(glob.escape(str(path)))}, auto_detect = false, header = false, "
        "columns = {line: 'VARCHAR'}, sep = '', quote = '', escape = '', "
        "strict_mode = false, hive_partitioning = false)"
    )


def plain_copy(database: Database, path: Path, options: TextOptions) -> Path:
    """Copy a text file to UTF-8, with one kind of line end.

    DuckDB has only three encodings built in, and refuses mixed ends.
    """
    copy, encoding, flag = database.folder / "text", options.encoding or "utf-8", f"{options.prefix}encoding"
    known, packing = format_of(path, options), path.suffix.lower()
    opener: Any = {".gz": gzip.open, ".zst": pyzstd.open}.get(packing, open)
    try:
        with opener(path, "rt", encoding=encoding) as source, copy.open("w", encoding="utf-8") as target:
            target.write(head := source.read(4096).removeprefix("\ufeff"))
            shutil.copyfileobj(source, target)
    except UnicodeDecodeError as error:
        place = error.object[max(0, error.start - 30) : error.end + 10]
        advice = f"name its encoding, as in {flag} cp1252 or utf-16"
        mistake = InputError(f"it is not {encoding} text near {place!r}; {advice}")
        raise (mistake if known else unknown_format(options)) from error
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{flag} {encoding}: {error}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error, pyzstd.ZstdError) as error:
        raise InputError(f"it is cut off, or is no {packing} file ({error})") from error
    if not head.strip() and not any(filled_lines(copy)):
        raise EmptyFile
    if "\0" in head.partition("\n")[0]:
        mistake = InputError(f"it is not text in this encoding; try {flag} utf-16-le")
        raise mistake if known else unknown_format(options)
    return copy


def filled_lines(copy: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with copy.open(encoding="utf-8") as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def line_at(copy: Path, byte: int) -> int:
    with copy.open("rb") as file:
        blocks = (file.read(min(1 << 20, byte - start)) for start in range(0, byte, 1 << 20))
        return 1 + sum(block.count(b"\n") for block in blocks)


def is_json_lines(copy: Path) -> bool:
    first = next(filled_lines(copy))[1].strip()
    return first != "{" and not first.startswith("[")


def check_json(copy: Path) -> None:
    """For when DuckDB has refused a file: the line that it names is not the one that an editor shows."""
    for number, text in filled_lines(copy) if is_json_lines(copy) else [(1, copy.read_text("utf-8"))]:
        try:
            json.loads(text.rstrip())
        except json.JSONDecodeError as error:
            line = number + error.lineno - 1
            raise InputError(
                f"line {line} is cut off or is not JSON ({error.msg}: column {error.colno})"
            ) from None
