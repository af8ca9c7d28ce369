"""What a version was made from, so that a later run can read the same way and tell what is new."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ..catalogue.vocabulary import keys_of
from ..logs.event_log import EventLog
from ..logs.impression_log import ImpressionLog
from ..logs.options import Source
from ..strings import Strings
from .options import TrainOptions

TABLE = "a table"  # in place of a path
# These say what is learned. The others only say where, or how a file is spelled.
_TELLING = (
    *("arch", "width", "layers", "heads", "epochs", "max_history", "split", "target_actions"),
    *("query", "label", "slate_col", "context", "position_col", "shown_col", "shown_action"),
    *("dislikes", "value", "features", "search_col"),
)


@dataclass(frozen=True)
class Origin:
    flags: dict[str, str] = field(default_factory=dict)  # those that say how its files were read
    items: str | None = None
    users: str | None = None
    events: str | None = None
    end: float | None = None  # the time of its last event
    rows: tuple[int, int | None] | None = None  # for a log with no times: how many it had, and their digest
    warnings: Sequence[str] = ()  # of what looked wrong in its files

    @staticmethod
    def of(log: EventLog | ImpressionLog, flags: dict[str, str], **files: Any) -> Origin:
        """`files` are the paths `items`, `users` and `events`, and any `warnings`."""
        if not log.timed:
            return Origin(flags, **files, rows=(len(log.items), digest_of(log, len(log.items))))
        return Origin(flags, **files, end=float(log.moments.max()))

    @staticmethod
    def in_report(report: Mapping[str, Any]) -> Origin:
        """For a version that recorded none, as much as its report gives away."""
        if "origin" in report:
            return Origin(**report["origin"])
        log, columns = report["log"], report["log"]["columns"]
        flags = {f"{role}_col": columns.get(role) or "none" for role in ("user", "item", "time", "action")}
        flags |= {"order_col": columns["tie"]} if columns.get("tie") else {}
        if log["last"] is None:
            return Origin(flags, rows=(log["events"], None))
        return Origin(flags, end=float(np.nextafter(log["last"] + 1, -np.inf)))


def path_of(source: Source | None) -> str | None:
    if isinstance(source, str | os.PathLike):
        return str(Path(source).absolute())
    return None if source is None else TABLE


def digest_of(log: EventLog | ImpressionLog, rows: int) -> int:
    """A checksum of the items in the first rows of a log that has no times."""
    first = np.argsort(log.moments, kind="stable")[:rows] if isinstance(log, EventLog) else slice(rows)
    return zlib.crc32(keys_of(Strings.of(log.item_ids))[log.items[first]].data)


def options_in(report: Mapping[str, Any]) -> TrainOptions:
    given: dict[str, Any] = {x.name: report["options"].get(x.name, x.default) for x in fields(TrainOptions)}
    given.update({name: tuple(given[name]) for name in ("target_actions", "without")})
    return TrainOptions(**given)


def dropped_since(report: Mapping[str, Any], origin: Origin, options: TrainOptions) -> Iterator[str]:
    """The flags that the report's version had, and that a new run leaves out."""
    before, usual = Origin.in_report(report), asdict(TrainOptions())
    had, has = before.flags | asdict(options_in(report)), origin.flags | asdict(options)
    for role in "items", "users", "events":
        if getattr(before, role) and not getattr(origin, role):
            yield f"--{role} ({getattr(before, role)})"
    for name in _TELLING:
        if had.get(name) != has.get(name) == usual.get(name):
            value = ",".join(had[name]) if isinstance(had[name], tuple) else had[name]
            yield f"--{name.replace('_', '-')} {value}"
