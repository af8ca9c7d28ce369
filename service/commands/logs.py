"""The flags that every log-reading command shares, and `jagrank inspect`."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.logs.options import LOG_FLAGS, LogOptions

LogPath = Annotated[
    str, Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines, gzipped or not; or a glob.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON alone.")]


def with_log_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the shared flags in place of the command's `**log_flags`."""
    *own, _ = signature(command).parameters.values()
    shared = [
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)]
        )
        for name, text in LOG_FLAGS.items()
    ]
    vars(command)["__signature__"] = signature(command).replace(parameters=own + shared)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return command


@with_log_flags
def inspect(log: LogPath, as_json: AsJson = False, **log_flags: Any) -> None:
    """Show what is read from a log."""
    from ...models.logs.reader import read_log

    summary = read_log(log, LogOptions.of(**log_flags)).summary()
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
