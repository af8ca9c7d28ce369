"""The flags that every log-reading command shares, and `jagrank inspect`."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.logs.event_log import EventLog
from ...models.logs.options import LogOptions, TextOptions

LogPath = Annotated[
    str, Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines, gzipped or not; or a glob.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON alone.")]
_FLAGS = {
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


def with_log_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the shared flags in place of the command's `options: LogOptions`."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        text = TextOptions(flags.pop("columns"), flags.pop("sep"), flags.pop("encoding"))
        command(**arguments, options=LogOptions(**flags, text=text))

    own = [parameter for name, parameter in signature(command).parameters.items() if name != "options"]
    shared = [
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)]
        )
        for name, text in _FLAGS.items()
    ]
    with_flags.__signature__ = signature(command).replace(parameters=own + shared)  # pyright: ignore
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return with_flags


def read_and_count(path: str, options: LogOptions) -> EventLog:
    from ...models.logs.reader import read_log

    log = read_log(path, options)
    echo(
        f"Read {len(log.items):,} events of {len(log.user_ids):,} users on {len(log.item_ids):,} items.",
        err=True,
    )
    if log.skipped_rows:
        echo(f"Skipped {log.skipped_rows:,} rows with no user or no item.", err=True)
    return log


@with_log_flags
def inspect(log: LogPath, options: LogOptions, as_json: AsJson = False) -> None:
    """Show what is read from a log."""
    from ...models.logs.reader import read_log

    summary = read_log(log, options).summary()
    if as_json:
        echo(json.dumps(summary, indent=2))
        return
    columns = summary["columns"]
    lines = {f"{role} column": columns[role] or "none" for role in ("user", "item", "time", "action")}
    lines |= {"ties follow": columns["tie"] or "row order"}
    lines |= {
        name.replace("_", " "): f"{summary[name]:,}" for name in ("users", "items", "events", "skipped_rows")
    }
    if columns["time"]:
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        lines |= {
            end: f"{epoch + timedelta(seconds=summary[end]):%Y-%m-%d %H:%M:%S} UTC"
            for end in ("first", "last")
        }
    if actions := list(summary["actions"].items()):
        shown = ", ".join(f"{name} ({count:,})" for name, count in actions[:12])
        lines["actions"] = shown + (f" and {len(actions) - 12:,} more" if actions[12:] else "")
    for label, value in lines.items():
        echo(f"{label:<14} {value}")
    echo("\nusers by history length")
    most = max(bucket["users"] for bucket in summary["history_lengths"])
    for bucket in summary["history_lengths"]:
        bar = "#" * -(-40 * bucket["users"] // most)
        echo(f"{bucket['from']:>7,} - {bucket['to']:<7,} {bucket['users']:>10,} {bar}".rstrip())
