"""Telling which part of a log came after a version's training."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..catalogue.listing import trained_records
from ..errors import InputError
from ..logs.event_log import EventLog, ItemFile
from ..logs.impression_log import Column, ImpressionLog
from ..logs.options import LogOptions, Source, TextOptions
from ..logs.values.features import item_file
from ..ranker import Ranker
from ..requests.items import merged
from ..signals.counters.layout import Layout
from ..storage.model import Model
from ..training.origin import Origin, digest_of

Log = EventLog | ImpressionLog


def read_like(ranker: Ranker, source: Source, flags: dict[str, str | None]) -> Log:
    """With the flags of the version's training. A given flag replaces one, and an empty one drops it."""
    from ..logs.reader import read_log  # with DuckDB

    given = {name: value for name, value in flags.items() if value is not None}
    merged = Origin.in_report(ranker.model.report).flags | given
    options = LogOptions.of(**{name: value for name, value in merged.items() if value})
    if options.impressions != bool(ranker.counters):
        kind = "impressions; name its --label" if ranker.counters else "events, and not from impressions"
        raise InputError(f"version {ranker.version} learned from a log of {kind}")
    return read_log(source, options)


def read_features(
    role: str, source: Source, flags: dict[str, str], column: str | None, ids: list[str]
) -> ItemFile:
    """The file of the role item or user. `column` and `ids` are the log's."""
    from ..logs.items import read_items  # with DuckDB

    return read_items(source, TextOptions.of(flags, f"{role}s_"), column or "", ids, flags.get("ids"), role)


def end_of_training(ranker: Ranker, log: Log) -> float:
    """The last of the log's moments that the version may have seen."""
    if live := ranker.model.live:
        return live.boundary.end
    assert isinstance(log, EventLog)
    origin, name = Origin.in_report(ranker.model.report), f"version {ranker.version}"
    if log.timed:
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


def in_terms_of(layout: Layout, log: ImpressionLog) -> ImpressionLog:
    """With the version's labels and context, in its order."""
    if missing := [label for label in layout.labels if label not in log.labels]:
        raise InputError(f"the version has the label {missing[0]!r}, and the log has {', '.join(log.labels)}")
    absent = Column([], np.full(len(log.users), -1, np.int32))
    return replace(
        log,
        labels=layout.labels,
        outcomes=log.outcomes[:, list(map(log.labels.index, layout.labels))],
        context={column.name: log.context.get(column.name, absent) for column in layout.context},
    )


def slates_from(log: ImpressionLog, first: int) -> ImpressionLog:
    rows = slice(log.offsets[first], None)
    return replace(
        log,
        slate_ids=None,
        users=log.users[first:],
        moments=log.moments[first:],
        context={name: Column(values, codes[first:]) for name, (values, codes) in log.context.items()},
        offsets=log.offsets[first:] - rows.start,
        items=log.items[rows],
        positions=None if log.positions is None else log.positions[rows],
        outcomes=log.outcomes[rows],
    )


def numbered_after(known: Sequence[str], ids: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The known ids and then the others, and where each of `ids` is among them."""
    places = {id: place for place, id in enumerate(known)}
    numbers = np.array([places.setdefault(id, len(places)) for id in ids], np.int64)
    return list(places), numbers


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
        name = (file.names and file.names[at]) or records.get(id, {}).get("name", "")
        records[id] = {"name": name, "attributes": dict(file.attributes[at])}
    for id in stored.keys() & {*records, *log_ids, *model.vocabulary.ids.tolist()}:
        if text := stored[id]:
            records[id] = merged(records.get(id, {}), json.loads(text))
    names = [record.get("name", "") for record in records.values()]
    attributes = [
        {k: x for k, x in record["attributes"].items() if x is not None} for record in records.values()
    ]
    return item_file(list(records), names if any(names) else None, attributes) if records else None
