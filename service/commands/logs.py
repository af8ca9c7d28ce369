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
_COUNTS = "users", "items", "events", "slates", "rows", "skipped_rows", "unmatched_events"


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
    columns = dict(summary["columns"])
    tie = columns.pop("tie", None)
    lines = {f"{role} column": column or "none" for role, column in columns.items()}
    lines |= {"ties follow": tie or "row order"}
    lines |= {name.replace("_", " "): f"{summary[name]:,}" for name in _COUNTS if name in summary}
    if columns["time"]:
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        lines |= {
            end: f"{epoch + timedelta(seconds=summary[end]):%Y-%m-%d %H:%M:%S} UTC"
            for end in ("first", "last")
        }
    for kind, unit in ("actions", ""), ("labels", ""), ("context", " values"):
        if counts := list(summary.get(kind, {}).items()):
            shown = ", ".join(f"{name} ({count:,}{unit})" for name, count in counts[:12])
            lines[kind] = shown + (f" and {len(counts) - 12:,} more" if counts[12:] else "")
    width = max(14, *map(len, lines))
    for label, value in lines.items():
        echo(f"{label:<{width}} {value}")
    if "slates" in summary:
        _chart("slates", "size", summary["slate_sizes"])
    _chart("users", "rows shown" if "slates" in summary else "history length", summary["history_lengths"])


def _chart(counted: str, by: str, buckets: list[dict[str, int]]) -> None:
    echo(f"\n{counted} by {by}")
    most = max(bucket[counted] for bucket in buckets)
    for bucket in buckets:
        bar = "#" * -(-40 * bucket[counted] // most)
        echo(f"{bucket['from']:>7,} - {bucket['to']:<7,} {bucket[counted]:>10,} {bar}".rstrip())
