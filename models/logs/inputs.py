"""A log together with its item file, its user file and any event log beside it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import InputError
from ..events import action_key
from .checks.coverage import Coverage, coverage
from .checks.strays import without_strays
from .dislikes import asked_dislikes
from .event_log import EventLog, ItemFile
from .impression_log import ImpressionLog
from .items import read_items, read_users
from .options import LogOptions, Source, TextOptions
from .reader import read_log


class Inputs(NamedTuple):
    log: EventLog | ImpressionLog
    events: EventLog | None
    files: dict[str, ItemFile]  # by role: "item" or "user"
    coverage: dict[str, Coverage]
    warnings: dict[str, str]

    @property
    def doubts(self) -> list[str]:
        return [
            *self.log.doubts,
            *(f"--events: {doubt}" for doubt in (self.events.doubts if self.events else ())),
        ]

    def require_one_reading(self) -> None:
        """Refuses what training could only guess at."""
        if self.doubts:
            raise InputError(self.doubts[0])
        for found in self.coverage.values():
            if not found.usable:
                raise InputError(found.warning)


def read_inputs(
    source: Source,
    items: Source | None,
    users: Source | None,
    events: Source | None,
    flags: Mapping[str, Any],
) -> Inputs:
    """`flags` are the LOG_FLAGS and FILE_FLAGS that were given."""
    options = LogOptions.of(**flags)
    if events is not None and not options.impressions:
        raise InputError("--events goes beside an impression log; name the column of labels with --label")
    log = without_strays(read_log(source, options), time.time())
    beside = own_events(log) if events is None else read_events(events, log, flags)
    inputs = Inputs(log, beside, {}, {}, dict(log.warnings))
    for role, read, file_source, ids in (
        ("item", read_items, items, log.item_ids),
        ("user", read_users, users, log.user_ids),
    ):
        if file_source is not None:
            text = TextOptions.of(flags, f"{role}s_")
            file = inputs.files[role] = read(file_source, text, log.columns[role] or "", ids, options.ids)
            inputs.coverage[role] = coverage(ids, file.ids, role)
            inputs.warnings.update(file.warnings)
            if warning := inputs.coverage[role].warning:
                inputs.warnings[f"{role}s"] = warning
    _require_dislikes(options, (*log.dislikes, *(beside.dislikes if beside else ())))
    if beside and events is not None:
        inputs.warnings.update(
            {f"events, {kind}": f"--events: {text}" for kind, text in beside.warnings.items()}
        )
        inputs.coverage["event"] = found = _events_coverage(log, beside)
        inputs.warnings.update({"events": found.warning} if found.warning else {})
    return inputs


def _require_dislikes(options: LogOptions, found: Sequence[str]) -> None:
    for name in asked_dislikes(options) or ():
        if action_key(name) not in map(action_key, found):
            raise InputError(f"--dislikes: the log has no action or label {name!r}; `inspect` lists them")


def own_events(log: EventLog | ImpressionLog) -> EventLog | None:
    return log.events if isinstance(log, ImpressionLog) else None


def read_events(source: Source, log: EventLog | ImpressionLog, flags: Mapping[str, Any]) -> EventLog:
    """The event log of `--events`. Without times, it must be of other users, whose order cannot leak."""
    if own_events(log):
        raise InputError(
            "--events: the impression log has actions that follow no showing, which are its event log. "
            "Put all such events in one of the two"
        )
    text = replace(TextOptions.of(flags, "events_"), prefix="--events-")
    shared = tuple((role, name) for role in ("user", "item", "time") if (name := log.columns.get(role)))
    options = LogOptions(
        query=flags.get("events_query"),
        text=text,
        ids=flags.get("ids"),
        dislikes=flags.get("dislikes"),
        beside=shared,
    )
    try:
        events = read_log(source, options)
    except InputError as error:
        advice = "for this log, --events-query or --events-columns stand in for the flags of columns"
        raise InputError(f"--events: {error}" + f" ({advice})" * ("-col" in str(error))) from error
    assert isinstance(events, EventLog)
    if not events.timed and not set(log.user_ids).isdisjoint(events.user_ids):
        raise InputError(
            "--events: it has no times, so nothing tells which of a user's events came before an impression; "
            "give it a column named timestamp"
        )
    return events


def _events_coverage(log: EventLog | ImpressionLog, events: EventLog) -> Coverage:
    items = coverage(log.item_ids, events.item_ids, "item", "--events")
    users = len(set(log.user_ids).intersection(events.user_ids))
    line = (
        f"The event log has {len(events.items):,} events, and covers {items.covered:,} of the log's "
        f"{len(log.item_ids):,} items and {users:,} of its {len(log.user_ids):,} users."
    )
    return items._replace(line=line)
