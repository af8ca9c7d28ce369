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
    label: str | None = None
    slate_col: str | None = None
    context: str | None = None
    position_col: str | None = None
    shown_col: str | None = None
    clicked_col: str | None = None
    shown_action: str | None = None

    @property
    def impressions(self) -> bool:
        """Whether the log is one of what was shown."""
        return bool(self.label or self.shown_col or self.shown_action)
