"""What a user can say about a file. Each field is a command-line flag, and None means "work it out"."""

import os
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from ..errors import InputError


class Table(Protocol):
    """A pandas DataFrame, a Polars DataFrame or LazyFrame, or an Arrow Table."""

    @property
    def columns(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | Table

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
    "label": "A row is an item shown, and these columns, as a,b, say what came of it: 0/1 or true/false.",
    "slate_col": "The column that tells which rows were shown together.",
    "context": "Columns, as a,b, that are known before the ranking, such as the device.",
    "position_col": "The column of places on the page.",
    "shown_col": "A row is a slate, and this column lists the ids shown.",
    "clicked_col": "With --shown-col, the column that lists the ids clicked.",
    "shown_action": "In an event log, the action that means shown. The others are labels.",
}
_FORMS = ("--label", "--shown-col", "--shown-action")
_APART = (
    (["--label"], "--shown-col", "each is a way to say what was shown and clicked"),
    (["--label", "--shown-col"], "--shown-action", "each is a way to say what was shown and clicked"),
    (["--label", "--shown-col"], "--action-col", "only --shown-action takes labels from actions"),
    (["--shown-action"], "--action-col none", "the actions say what was shown"),
    (["--item-col", "--position-col"], "--shown-col", "its lists hold the items, in their order"),
    (_FORMS, "--time-col none", "an impression log needs times"),
)
_NEEDS = {
    "--shown-col": ("--clicked-col",),
    "--clicked-col": ("--shown-col",),
    "--slate-col": _FORMS,
    "--context": _FORMS,
    "--position-col": ("--label", "--shown-action"),
}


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

    @staticmethod
    def of(
        columns: str | None = None, sep: str | None = None, encoding: str | None = None, **flags: Any
    ) -> "LogOptions":
        return LogOptions(**flags, text=TextOptions(columns, sep, encoding))

    @property
    def impressions(self) -> bool:
        """Whether the log is one of what was shown."""
        return bool(self.label or self.shown_col or self.shown_action)

    def check(self) -> None:
        """Refuses flags that need one another, or that do not go together."""
        given = {"--" + name.replace("_", "-") for name, value in vars(self).items() if value}
        for flag, value in ("--time-col", self.time_col), ("--action-col", self.action_col):
            if value and value.lower() == "none":
                given ^= {flag, f"{flag} none"}
        for flags, other, why in _APART:
            if other in given and (flag := next((flag for flag in flags if flag in given), None)):
                raise InputError(f"{flag} does not go with {other}: {why}")
        for flag, choices in _NEEDS.items():
            if flag in given and given.isdisjoint(choices):
                raise InputError(f"{flag} needs {' or '.join(choices)}")


def comma_list(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, (text or "").split(","))))
