"""The flags that every log-reading command shares, and `jagrank inspect`."""

import json
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option, echo

from ...models.logs.options import FILE_FLAGS, LOG_FLAGS

LogPath = Annotated[
    str, Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines: a file, a folder or a glob.")
]
Events = Annotated[
    str | None,
    Option(metavar="FILE", help="Beside an impression log: an event log of the same users and items."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON alone.")]
_COUNTS = "users", "items", "events", "slates", "rows", "skipped_rows", "unmatched_events", "searches"


def with_log_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the shared flags in place of the command's `**log_flags`."""
    *own, _ = (parameters := signature(command).parameters).values()
    flags = LOG_FLAGS | {
        name: text for name, text in FILE_FLAGS.items() if name.partition("_")[0] in parameters
    }
    shared = [
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)]
        )
        for name, text in flags.items()
    ]
    vars(command)["__signature__"] = signature(command).replace(parameters=own + shared)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return command


@with_log_flags
def inspect(
    log: LogPath,
    as_json: AsJson = False,
    items: Annotated[Path | None, Option(help="An item file, to see how much of the log it covers.")] = None,
    users: Annotated[Path | None, Option(help="A user file, likewise.")] = None,
    events: Events = None,
    **log_flags: Any,
) -> None:
    """Show what is read from a log, and what looks wrong."""
    from ...models.logs.inputs import read_inputs

    inputs = read_inputs(log, items, users, events, log_flags)
    summary, warnings = inputs.log.summary(), [*inputs.doubts, *inputs.warnings.values()]
    if as_json:
        summary |= {f"{role}s_covered": found.covered for role, found in inputs.coverage.items()}
        summary |= {f"{role}_columns": file.types for role, file in inputs.files.items()}
        echo(json.dumps(summary | {"warnings": warnings}, indent=2))
        return
    _describe(summary)
    for role, found in inputs.coverage.items():
        echo("\n".join(["", found.line, *(inputs.files[role].type_lines() if role in inputs.files else ())]))
    echo("\n- ".join(["\nWhat looks wrong", *warnings]) if warnings else "\nNothing looks wrong.")


def _describe(summary: dict[str, Any]) -> None:
    columns = dict(summary["columns"])
    tie = columns.pop("tie", None)
    lines = {f"{role} column": column or "none" for role, column in columns.items()}
    lines |= {"ties follow" if columns["time"] else "events follow": tie or "row order"}
    lines |= {name.replace("_", " "): f"{summary[name]:,}" for name in _COUNTS if name in summary}
    if columns["time"]:
        for end in "first", "last":
            lines[end] = f"{np.datetime64(summary[end], 's')} UTC".replace("T", " ", 1)
    for kind, unit in ("actions", ""), ("labels", ""), ("values", " in all"), ("context", " values"):
        if counts := list(summary.get(kind, {}).items()):
            shown = ", ".join(f"{name} ({count:,.0f}{unit})" for name, count in counts[:12])
            lines[kind] = shown + (f" and {len(counts) - 12:,} more" if counts[12:] else "")
    if features := summary.get("features"):
        lines["features"] = ", ".join(f"{name} ({kind})" for name, kind in features.items())
    if summary["dislikes"]:
        lines["dislikes"] = ", ".join(summary["dislikes"])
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
