"""Telling which part of a log came after a version's training."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..attributes import HIDDEN_COLUMN
from ..catalogue.listing import trained_records
from ..errors import InputError
from ..logs.checks.strays import without_strays
from ..logs.event_log import EventLog, ItemFile
from ..logs.options import LogOptions, Source, TextOptions
from ..logs.values.features import item_file
from ..ranker import Ranker
from ..requests.items import merged, record_of
from ..storage.model import Model
from ..training.origin import TABLE, Origin, digest_of
from .data import Log


def flags_like(rankers: Sequence[Ranker], flags: Mapping[str, str | None]) -> dict[str, str]:
    """The flags of the newest version's training, or of the newest that learned from impressions.

    A given flag replaces one, and an empty one drops it.
    """
    newest = max(rankers, key=lambda ranker: (bool(ranker.counters), ranker.version))
    given = {name: value for name, value in flags.items() if value is not None}
    trained = Origin.in_report(newest.model.report).flags
    trained = {"dislikes": ",".join(newest.settings.dislikes) or "none"} | trained
    if LogOptions.of(**given).impressions and not newest.counters:
        trained = {name: value for name, value in trained.items() if name in ("user_col", "item_col", "ids")}
    return {name: value for name, value in (trained | given).items() if value}


def read_like(ranker: Ranker, source: Source, flags: Mapping[str, str | None]) -> Log:
    """A log of the kind that the version learned from."""
    from ..logs.reader import read_log  # with DuckDB

    options = LogOptions.of(**flags_like([ranker], flags))
    if options.impressions != bool(ranker.counters):
        kind = "impressions; name its --label" if ranker.counters else "events, and not from impressions"
        raise InputError(f"version {ranker.version} learned from a log of {kind}")
    return placed_after(ranker, without_strays(read_log(source, options), time.time()))


def placed_after(ranker: Ranker, log: Log) -> Log:
    """Judged lists have no times. They come after the version's own, but for any with which they begin."""
    counters = ranker.model.stages.counters
    if isinstance(log, EventLog) or log.timed or not counters:
        return log
    rows, digest = Origin.in_report(ranker.model.report).rows or (0, None)
    known = rows if len(log.items) >= rows and digest == digest_of(log, rows) else 0
    first_new = log.offsets.searchsorted(known)
    return replace(log, moments=counters.boundary.end + 1 + np.arange(len(log.users)) - first_new)


def events_beside(
    log: Log, source: Source | None, rankers: Sequence[Ranker], flags: Mapping[str, str]
) -> EventLog | None:
    """The event log that is named, or else the one that the newest of the versions learned from."""
    from ..logs.inputs import read_events  # with DuckDB

    if isinstance(log, EventLog):
        if source is not None:
            raise InputError("--events goes beside an impression log")
        return None
    for ranker in sorted(rankers, key=lambda ranker: -ranker.version):
        if source is None and (source := Origin.in_report(ranker.model.report).events) == TABLE:
            raise InputError(
                f"version {ranker.version} learned from a table of events; name a file with --events"
            )
    return log.events if source is None else read_events(source, log, flags)


def read_features(
    role: str, source: Source, flags: dict[str, str], column: str | None, ids: list[str]
) -> ItemFile:
    """The file of the role item or user. `column` and `ids` are the log's."""
    from ..logs.items import read_items  # with DuckDB

    return read_items(source, TextOptions.of(flags, f"{role}s_"), column or "", ids, flags.get("ids"), role)


def end_of_training(ranker: Ranker, log: Log) -> float:
    """The last of the log's moments that the version may have seen."""
    if counters := ranker.model.stages.counters:
        if not log.timed and isinstance(log, EventLog):
            raise InputError(
                f"the log has no times, so nothing tells what came after version {ranker.version}"
            )
        return counters.boundary.end
    origin, name = Origin.in_report(ranker.model.report), f"version {ranker.version}"
    if not isinstance(log, EventLog) or log.timed:
        return ranker.model.report["trained_at"] if origin.end is None else origin.end
    if origin.rows is None:
        raise InputError(f"the log has no times, so nothing tells what came after {name}; see --time-col")
    rows, digest = origin.rows
    if len(log.items) < rows or digest not in (None, digest_of(log, rows)):
        raise InputError(
            f"a log with no times must begin with the {rows:,} events that {name} learned from, in the same "
            "order, and this one does not; the new events must follow all of those"
        )
    return float(np.sort(log.moments)[rows - 1])


def latest_items(
    model: Model, file: ItemFile | None, stored: Mapping[str, str | None], log_ids: Sequence[str]
) -> ItemFile | None:
    """What the version says of its items; over that the item file; and over that what is stored.

    A stored item that neither the version nor the log has stays a new one, which its events will lift.
    """
    trained = trained_records(model.names, model.attributes, np.arange(len(model.vocabulary)))
    records = {id: x for id, x in zip(model.vocabulary.ids.tolist(), trained, strict=True) if any(x.values())}
    for at, id in enumerate(file.ids if file else ()):
        assert file
        name = file.names[at] if file.names else records.get(id, {}).get("name", "")
        records[id] = record_of(name, file.attributes[at])
    # What only the store hides is shown again once the store forgets it.
    hidden = {id: {HIDDEN_COLUMN: True} for id, record in records.items() if record.get("hidden")}
    for id in stored.keys() & {*records, *log_ids, *model.vocabulary.ids.tolist()}:
        if text := stored[id]:
            records[id] = merged(records.get(id, {}), json.loads(text))
    names = [record.get("name", "") for record in records.values()]
    attributes = [
        {k: x for k, x in record["attributes"].items() if x is not None} | hidden.get(id, {})
        for id, record in records.items()
    ]
    return item_file(list(records), names if any(names) else None, attributes) if records else None
