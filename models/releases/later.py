"""Telling which part of a log came after a version's training."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ..errors import InputError
from ..logs.event_log import EventLog, ItemFile
from ..logs.impression_log import Column, ImpressionLog
from ..logs.options import LogOptions, Source, TextOptions
from ..ranker import Ranker
from ..signals.counters.layout import Layout
from ..storage.model import Model
from ..strings import Strings
from ..training.items import Items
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


def names_of(items: Items, parent: Model) -> Strings | None:
    """The item file's, or else those that the parent knew."""
    if not parent.names:
        return items.names
    both = zip_longest(
        items.names.tolist() if items.names else [""] * len(items.listed), parent.names.tolist()
    )
    return Strings.of(new or old or "" for new, old in both)
