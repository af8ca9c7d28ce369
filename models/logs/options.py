"""What a user can say about a file. Each field is a command-line flag, and None means "work it out"."""

import os
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias


class Table(Protocol):
    """A pandas DataFrame, a Polars DataFrame or LazyFrame, or an Arrow Table."""

    @property
    def columns(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | Table


@dataclass(frozen=True)
class TextOptions:
    columns: str | None = None
    sep: str | None = None
    encoding: str | None = None
    prefix: str = "--"  # how these flags start, for messages


@dataclass(frozen=True)
class LogOptions:
    user_col: str | None = None
    item_col: str | None = None
    time_col: str | None = None
    action_col: str | None = None
    time_format: str | None = None
    query: str | None = None
    text: TextOptions = TextOptions()

    @staticmethod
    def of(
        columns: str | None = None, sep: str | None = None, encoding: str | None = None, **flags: Any
    ) -> "LogOptions":
        return LogOptions(**flags, text=TextOptions(columns, sep, encoding))


# What every command that reads a log takes, with its help.
LOG_FLAGS = {
    "user_col": "The column of user or session ids.",
    "item_col": "The column of item ids.",
    "time_col": "The column of times. 'a,b' orders ties by b; 'none' takes row order.",
    "action_col": "The column of actions or ratings, or 'none'.",
    "time_format": "s, ms, us, ns, or a pattern such as '%d/%m/%Y %H:%M'.",
    "query": "A DuckDB SELECT over the table `log`, whose result is read in the file's place.",
    "columns": "Names for a file with no header, as a,b,c.",
    "sep": "The field separator.",
    "encoding": "The text encoding, if not UTF-8.",
}


def comma_list(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, (text or "").split(","))))
