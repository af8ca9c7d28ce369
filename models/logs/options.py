"""What a user can say about a file. Each field is a command-line flag, and None means "work it out"."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from ..errors import InputError


class Table(Protocol):
    """A pandas DataFrame, a Polars DataFrame or LazyFrame, or an Arrow Table."""

    @property
    def columns(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | Table

TEXT_FLAGS = {
    "columns": "Names for a file with no header, as a,b,c. With 'a,b...', b takes the rest of the line.",
    "sep": "The field separator.",
    "encoding": "The text encoding, if not UTF-8.",
    "format": "csv, parquet or json, if the file's name does not say.",
}
FILE_FLAGS = {
    f"{files}_{flag}": f"As --{flag}, for --{files}."
    for files in ("items", "users", "events")
    for flag in TEXT_FLAGS
} | {"events_query": "As --query, for --events."}
# What every command that reads a log takes, with its help.
LOG_FLAGS = {
    "user_col": "The column of user or session ids; or for anonymous slates, 'none'.",
    "item_col": "The column of item ids.",
    "time_col": "The column of times. 'a,b' orders ties by b; 'none' takes row order.",
    "order_col": "The column that orders a user's events where times do not, or 'none'.",
    "action_col": "The column of actions or ratings, or 'none'.",
    "time_format": "s, ms, us, ns, or a pattern such as '%d/%m/%Y %H:%M'.",
    "query": "A DuckDB SELECT over the table `log`, whose result is read in the file's place.",
    **TEXT_FLAGS,
    "list_sep": "The item column holds lists, with this between the ids; or 'none'.",
    "ids": "'text' takes None and 101.0 as they are written; 'numbers' drops leading zeros.",
    "duplicates": "'keep' or 'drop' rows with the same user, item, action and time.",
    "crawlers": "'keep' the repeats of a user who has far more of them than anyone else.",
    "dislikes": "The actions or labels that count against an item, as a,b; or 'none'.",
    "label": "A row is an item shown, and these columns, as a,b, say what came of it: 0/1 or true/false.",
    "value": "A row is an item shown, and these columns, as a,b, hold amounts: a grade, seconds or money.",
    "features": "Columns, as a,b, that the caller knows for each candidate, such as an engine's score.",
    "search_col": "The column of the text that was searched for.",
    "slate_col": "The column that tells which rows were shown together.",
    "context": "Columns, as a,b, that are known before the ranking, such as the device.",
    "position_col": "The column of places on the page.",
    "shown_col": "A row is a slate, and this column lists the ids shown, alone or marked as in a-0 b-1.",
    "clicked_col": "With --shown-col, the column that lists the ids clicked.",
    "shown_action": "In an event log, the action that means shown. The others, or --label, are labels.",
}
_CHOICES = {"ids": ("text", "numbers"), "duplicates": ("keep", "drop"), "crawlers": ("keep",)}
_FORMS = ("--label", "--value", "--shown-col", "--shown-action")
_APART = (
    (["--label"], "--shown-col", "each is a way to say what was shown and clicked"),
    (["--shown-col"], "--shown-action", "each is a way to say what was shown and clicked"),
    (["--shown-action"], "--action-col none", "the actions say what was shown"),
    (["--item-col", "--position-col"], "--shown-col", "its lists hold the items, in their order"),
    (["--list-sep"], "--shown-col", "its lists are split at any separator"),
    (["--value", "--features"], "--shown-col", "each needs a row for each item shown"),
)
_NEEDS = {
    "--clicked-col": ("--shown-col",),
    "--slate-col": _FORMS,
    "--features": _FORMS,
    "--search-col": _FORMS,
    "--user-col none": _FORMS,
    "--position-col": ("--label", "--value", "--shown-action"),
}


@dataclass(frozen=True)
class TextOptions:
    columns: str | None = None
    sep: str | None = None
    encoding: str | None = None
    format: str | None = None
    prefix: str = "--"  # how these flags start, for messages

    @staticmethod
    def of(flags: Mapping[str, Any], start: str = "") -> "TextOptions":
        """Read the flags whose names have this start, such as `items_`."""
        given: dict[str, Any] = {name: flags.get(start + name) for name in TEXT_FLAGS}
        return TextOptions(**given)

    @property
    def for_log(self) -> bool:
        return self.prefix in ("--", "--events-")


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
    order_col: str | None = None
    list_sep: str | None = None
    ids: str | None = None
    duplicates: str | None = None
    crawlers: str | None = None
    dislikes: str | None = None
    value: str | None = None
    features: str | None = None
    search_col: str | None = None
    # For --events: the impression log's column for each role, which is taken if this log has it too.
    beside: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(**flags: Any) -> "LogOptions":
        own = {name: value for name, value in flags.items() if name not in TEXT_FLAGS | FILE_FLAGS}
        return LogOptions(**own, text=TextOptions.of(flags))

    @property
    def impressions(self) -> bool:
        """Whether the log is one of what was shown."""
        return bool(self.label or self.value or self.shown_col or self.shown_action)

    @property
    def anonymous(self) -> bool:
        return (self.user_col or "").lower() == "none"

    @property
    def has_actions(self) -> bool:
        """Whether a column of actions is read. Beside a column of labels, it would only repeat them."""
        return bool(self.shown_action or self.shown_col) or not self.impressions

    def check(self) -> None:
        """Refuses flags that need one another, or that do not go together."""
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"--{name} must be {' or '.join(choices)}, not {value!r}")
        given = {"--" + name.replace("_", "-") for name, value in vars(self).items() if value}
        for flag, value in (
            ("--user-col", self.user_col),
            ("--time-col", self.time_col),
            ("--action-col", self.action_col),
        ):
            if value and value.lower() == "none":
                given ^= {flag, f"{flag} none"}
        for flags, other, why in _APART:
            if other in given and (flag := next((flag for flag in flags if flag in given), None)):
                raise InputError(f"{flag} does not go with {other}: {why}")
        form = next((flag for flag in _FORMS if flag in given), None)
        if form and "--time-col none" in given and not self.anonymous:
            raise InputError(
                f"{form} does not go with --time-col none: an impression log needs times, or --user-col none"
            )
        if "--action-col" in given and not self.has_actions:
            raise InputError(
                f"{form} does not go with --action-col: only --shown-action takes labels from actions"
            )
        for flag, choices in _NEEDS.items():
            if flag in given and given.isdisjoint(choices):
                raise InputError(f"{flag} needs {' or '.join(choices)}")


def comma_list(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, (text or "").split(","))))
